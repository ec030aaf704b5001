// Starts a new run from a state of another, with changes. The new run does not need its parent.
#pragma once

#include "debug/runners/runner.h"

namespace trainback::debug {

struct ForkOptions {
  Path parent;  // A run's folder, which is never changed.
  Path out;     // Must hold no run.
  int64_t at = 0;
  std::vector<std::string> changes;       // To the run file, as KEY=VALUE.
  std::vector<std::string> skip_records;  // "FILE:INDEX", or "INDEX" for a program's sample.
  std::vector<std::string> skip_steps;    // "A..B", in the parent's step numbers.
  RunnerOptions runner;
};

struct ForkResult {
  Outcome start;  // The step, the digest and the metrics of the fork's first state.
  // The program that resume() needs, as program_to_show() gives it. Empty for the engine.
  std::vector<std::string> program;
};

// Writes the fork's first state and the parent's journal up to there. resume() then trains it.
ForkResult fork(const ForkOptions& options);

}  // namespace trainback::debug
