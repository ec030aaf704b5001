// A range of a run's steps in one file. The file is a snapshot of the first state, with everything
// else as incidental entries. So it is checked like any snapshot, and has that state's digest.
#pragma once

#include "snapshot/run/run_folder.h"

namespace trainback {

// Whether a bundle holds records, in the order of schema/bundle.capnp. The first release wrote
// kUnstated.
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

// Never opens another file, even one that the bundle names. Throws Damage, or Error for a plain
// snapshot.
Bundle read_bundle(const Path& path);

// Whether `path` is a snapshot file and not a bundle. Throws Damage for a file that is neither.
bool is_plain_snapshot(const Path& path);

}  // namespace trainback
