// One state as one file. It stands alone, and nothing in it is ever run.
#pragma once

#include "snapshot/files.h"
#include "snapshot/hash.h"
#include "snapshot/journal_entry.h"
#include "snapshot/state.h"

namespace trainback {

struct Snapshot {
  int64_t step = 0;
  uint32_t numerics = 0;  // 0 where the arithmetic is not trainback's own.
  Metrics metrics;
  State state;
  Hash128 digest;  // Set by reading; writing computes its own.
};

// On return the snapshot is durable. A crash before then leaves `path` as it was.
// Returns the state's digest.
Hash128 write_snapshot(const Path& path, const Snapshot& snapshot);

// Checks every byte. Throws Damage, or Error if the file cannot be used for another reason.
Snapshot read_snapshot(const Path& path);

// Reads all but the state, at a cost that does not depend on the size of the tensors.
Snapshot read_snapshot_summary(const Path& path);

}  // namespace trainback
