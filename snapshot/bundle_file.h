// A stretch of a run in one file. It is a snapshot of the stretch's first state, which carries the
// rest as incidental entries, so it is checked as any snapshot is and has that state's digest.
#pragma once

#include "snapshot/run_folder.h"

namespace trainback {

// Of records, in the order of schema/bundle.capnp. The first release left it unstated.
enum class Contents : uint8_t { kUnstated, kIncluded, kWithheld };

struct Bundle {
  RunInfo info;
  Snapshot start;
  int64_t end = 0;  // The last state reached. With a failure, that is its step.
  std::optional<RecordedFailure> failure;
  JournalPart journal;
  std::map<int64_t, State> batches;  // By step, in the form of the client that kept them.
  bool minimized = false;
  Contents contents = Contents::kUnstated;
  // The parts of `start` that the client has to make again from the data. The digest of `start` is
  // still that of the whole state.
  std::vector<std::string> withheld;
};

void write_bundle(const Path& path, const Bundle& bundle);

// Reads no other file, whatever this one says. Throws Damage, or Error for a plain snapshot.
Bundle read_bundle(const Path& path);

// Whether it is a file that is a snapshot and no bundle. Throws Damage for a file that is neither.
bool is_plain_snapshot(const Path& path);

}  // namespace trainback
