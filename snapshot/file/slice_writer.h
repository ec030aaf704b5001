// One process's slices of a state, which it writes to a slice file of its own.
#pragma once

#include "snapshot/file/snapshot_writer.h"
#include "snapshot/state/slices.h"

namespace trainback {

// What the process that commits a snapshot tells all that hold slices of it.
struct SliceOrder {
  Path snapshot;
  int64_t step = 0;
  bool summed = false;  // As is_summed() says of the whole state.
  SnapshotLayout layout;

  Path file_of(uint32_t rank) const;
};

struct OwnSlice {
  std::string path;  // Of the whole entry,
  Shape whole;       // and its shape.
  Shape offset;
  Entry values;  // Not empty.

  Box box() const { return {offset, values.shape}; }
};

// What each slice adds to its entry's hashes: its part of the sum, or else its chunks' hashes.
std::vector<std::vector<Hash128>> slice_hashes(const std::vector<OwnSlice>& slices, bool summed);

// On return the file is durable. Returns its receipt, for write_snapshot().
Buffer write_slice_file(const SliceOrder& order, uint32_t rank,
                        const std::vector<OwnSlice>& slices);

}  // namespace trainback
