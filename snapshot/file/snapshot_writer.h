// Writes a run's snapshot, which may reuse chunks of the previous one, and may be written in parts
// by several processes: those that hold the same state, or slices of it.
#pragma once

#include <functional>
#include <set>

#include "snapshot/file/snapshot_file.h"

namespace trainback {

struct SnapshotLayout {
  // The step of an earlier snapshot in the same folder. Chunks that it holds or refers to need not
  // be stored again.
  std::optional<int64_t> previous;
  // How many processes write a part each.
  unsigned parts = 1;
  // The entries that are known to have the bytes that they had in `previous`. If their chunks can
  // be shared, they are not read.
  std::set<std::string> unchanged;
  // One of the bases of `previous` that is not to be used; see base_to_bar().
  std::optional<int64_t> barred;
  // Set if the remote entries go into slice files: the number of rank 0's.
  std::optional<uint32_t> first_slice_file;
};

// Files that are written apart choose their bases apart. So that they need no more of them together
// than one snapshot may, all do without this one of the previous snapshot's.
std::optional<int64_t> base_to_bar(const std::vector<int64_t>& bases);

// Gives the receipts of parts 1 and up, or of the slice files, in order, once they are all durable.
using AwaitParts = std::function<std::vector<Buffer>()>;

// Writes part 0, and then commits the whole. Returns all but the state, as reading would give it.
Snapshot write_snapshot(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                        const AwaitParts& await_parts = {});

// Writes another part durably, and returns its receipt.
Buffer write_snapshot_part(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                           unsigned part);

}  // namespace trainback
