// A stretch of a run in one file. It is a snapshot of the stretch's first state, which carries the
// rest as incidental entries, so it is checked as any snapshot is and has that state's digest.
#pragma once

#include "snapshot/run_folder.h"

namespace trainback {

struct Bundle {
  RunInfo info;
  std::string run_file;
  Snapshot start;
  int64_t end = 0;  // The last state reached. With a failure, that is its step.
  std::optional<RecordedFailure> failure;
  JournalPart journal;
  std::map<int64_t, State> batches;  // By step, in the form of the client that kept them.
  bool minimized = false;
};

void write_bundle(const Path& path, const Bundle& bundle);

// Throws Damage, or Error for a snapshot that is no bundle.
Bundle read_bundle(const Path& path);

// For a file that has been read as a snapshot.
bool holds_bundle(const Snapshot& snapshot);
Bundle unpack_bundle(Snapshot snapshot, const Path& path);

}  // namespace trainback
