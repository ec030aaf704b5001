// Runs recorded steps again and verifies them, or traces a failure to its cause. Neither changes
// the run.
#pragma once

#include "debug/runners/runner.h"

namespace trainback::debug {

struct ReplayOptions {
  Path path;                    // A run, a bundle, or the folder of a past failure.
  std::optional<int64_t> from;  // These two are as in ReplayerOptions.
  std::optional<int64_t> to;
  ProbeRequest probes;
  RunnerOptions runner;  // With changes to the run file, nothing is verified.
};

struct ReplayResult {
  Outcome outcome;
  std::optional<Path>
      run_to_bundle;  // The run's folder, if the replay ended in a failure to report.
};

ReplayResult replay(const ReplayOptions& options);

struct ExplainOptions {
  Path path;
  RunnerOptions runner;
};

struct ExplainResult {
  Outcome
      outcome;  // Of the failing step, with its explanation, its onset and the records to blame.
};

// Throws if the run has no failure.
ExplainResult explain(const ExplainOptions& options);

}  // namespace trainback::debug
