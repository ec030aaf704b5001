// Reads what a run, a bundle or a snapshot file holds, and checks its stored bytes.
#pragma once

#include "debug/runners/runner.h"
#include "snapshot/run/run_check.h"

namespace trainback::debug {

struct InspectOptions {
  Path path;
  std::optional<int64_t> step;  // Get this state, by replay if it was not saved.
  RunnerOptions runner;
};

struct InspectResult {
  Outcome outcome;  // Of `state`, or else of the newest snapshot, with the run's failure.
  std::optional<State> state;           // If a step was given, or the path is a snapshot file.
  std::vector<std::string> data_files;  // The names of the files that `state` numbers, if known.

  // The rest is not set for a snapshot file.
  std::optional<Recording> run;
  std::optional<MarkerContents> unfinished;  // A step is under way, or its process was killed.
  std::vector<std::string> sources;          // The source files that recorded_source() can give.
};

InspectResult inspect(const InspectOptions& options);

struct SourceOptions {
  Path path;
  std::string name;
  std::optional<int64_t> step;  // By default, the last.
};

struct SourceResult {
  int64_t step = 0;  // At which the launch with this text began.
  std::string text;
};

// A program's source file, as it was when a step ran.
SourceResult recorded_source(const SourceOptions& options);

struct VerifyOptions {
  Path path;
  bool repair = false;                        // See repair_run(). `path` must then be a run.
  Notify notify = [](const std::string&) {};  // Hears of each repair.
};

struct VerifyResult {
  RunCheck check;  // After any repairs.
  std::vector<std::string> repairs;
  bool can_repair = false;  // There is damage, and a repair may help.
};

VerifyResult verify(const VerifyOptions& options);

}  // namespace trainback::debug
