// Writes a snapshot of a run: leaning on the one before, and shared among processes that all hold
// the same state.
#pragma once

#include <functional>

#include "snapshot/snapshot_file.h"

namespace trainback {

struct SnapshotLayout {
  // The step of a snapshot in the same folder. What that has, or needs, may be left out.
  std::optional<int64_t> previous;
  // How many processes write a part each.
  unsigned parts = 1;
};

// Gives the receipts of parts 1 and up, in order, once they are all durable.
using AwaitParts = std::function<std::vector<Buffer>()>;

// Writes part 0, and then commits the whole. Returns all but the state, as reading would give it.
Snapshot write_snapshot(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                        const AwaitParts& await_parts = {});

// Writes another part durably, and returns its receipt.
Buffer write_snapshot_part(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                           unsigned part);

}  // namespace trainback
