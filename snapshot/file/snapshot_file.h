// One state as one file. Nothing in it is ever run.
#pragma once

#include <cstdint>
#include <optional>

#include "base/files.h"
#include "base/hash.h"
#include "snapshot/state/journal_entry.h"
#include "snapshot/state/state.h"

namespace trainback {

struct Snapshot {
  int64_t step = 0;
  uint32_t numerics = 0;  // 0 where the arithmetic is not trainback's own.
  Metrics metrics;
  State state;

  // Set by reading.
  Hash128 digest;
  std::vector<int64_t> bases;  // The steps of the earlier snapshots that it needs beside it.
};

// Writes a file that stands alone. On return it is durable, and a crash before then leaves `path`
// as it was. Returns the state's digest.
Hash128 write_snapshot(const Path& path, const Snapshot& snapshot);

// Checks every byte. Throws Damage, or Error if the file cannot be used for another reason. One of
// a run's snapshots may need others from its folder, so to ship it, read it and write it anew.
Snapshot read_snapshot(const Path& path);

// Checks every byte without holding the state in memory, and returns everything but the state.
Snapshot check_snapshot(const Path& path);

// Reads all but the state, at a cost that does not depend on the size of the tensors.
Snapshot read_snapshot_summary(const Path& path);

// The version of docs/format.md that this build writes, and the newest that it reads.
inline constexpr uint32_t kFormatVersion = 1;

}  // namespace trainback
