// Cuts the steps that lead to a failure out of a run, as one file that replays by itself.
#pragma once

#include "debug/runners/runner.h"

namespace trainback::debug {

struct BundleOptions {
  Path path;  // A run or a bundle.
  Path out;
  std::optional<int64_t> from;  // By default, the last good state.
  std::optional<int64_t> to;    // By default, through the failure, or to the end.
  bool no_data = false;         // Leave the records out. A replay then needs the dataset.
  bool with_source = false;
  bool minimize = false;
  // If the runner cannot replay, the bundle starts at a snapshot, and holds only stored batches.
  RunnerOptions runner;
};

struct BundleResult {
  Bundle bundle;  // As it was written.
  std::vector<RecordOrigin>
      records;                     // The records in its batches, as far as the client names them.
  std::optional<Outcome> outcome;  // Of the bundle's replay, or without batches of the run's.
  std::string replay_command;      // For whoever receives the file.
};

// Throws if the replay diverges on the way, or if a bundle without data has no state to start from.
BundleResult bundle(const BundleOptions& options);

}  // namespace trainback::debug
