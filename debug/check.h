// Finds out whether a loop repeats and resumes exactly. It runs the loop twice from the start, and
// then from a few saved states, and compares the traces. It writes no run.
#pragma once

#include <set>

#include "debug/runners/runner.h"
#include "debug/search/first_operator.h"

namespace trainback::debug {

struct CheckOptions {
  std::optional<Path> run_file;  // Check the engine on this run file, in place of a program.
  std::optional<int64_t> steps;  // By default, past two epochs' ends, within a limit of time.
  RunnerOptions runner;
};

struct CheckResult {
  // The status is kOk if the loop is exact, and kDiverged, at that state, if it is not. With any
  // other status, the loop failed or was stopped before the check ended.
  Outcome outcome;
  std::string summary;                          // What was compared, or where the difference lies.
  std::string cause;                            // Of a difference, such as "untracked state".
  std::string advice;                           // On that cause.
  std::vector<std::string> entries;             // Of the first state that differs.
  std::optional<FirstOperator> first_operator;  // If two runs from the start differ.
  // Untracked variables that end with other values after a resume. Not set if no resume was tried.
  std::optional<std::set<std::string>> variables;
};

CheckResult check(const CheckOptions& options);

}  // namespace trainback::debug
