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
// as it was. Returns the state's digest. Remote entries are in memory one at a time.
Hash128 write_snapshot(const Path& path, const Snapshot& snapshot);

// Checks every byte. Throws Damage, or Error if the file cannot be used for another reason. One of
// a run's snapshots may need others from its folder, so to ship it, read it and write it anew.
Snapshot read_snapshot(const Path& path);

// Checks every byte without holding the state in memory, and returns everything but the state.
Snapshot check_snapshot(const Path& path);

// The entries that are sharded or lie in slice files, as remote ones: their values are read and
// checked when they are asked for.
State remote_entries(const Path& path);

// Checks those entries' bytes, or one share of them for each of several processes.
void check_remote_entries(const Path& path, unsigned share = 0, unsigned shares = 1);

// As read_snapshot(), but with remote_entries(). If there are any, it calls `check` on the file.
Snapshot open_snapshot(const Path& path, const std::function<void(const Path&)>& check);
Snapshot check_and_open_snapshot(const Path& path);  // With check_remote_entries().

// As read_snapshot(), but of a large state all except the small entries are remote: they are
// checked now, and read again when they are asked for. If it is the snapshot of `checked_step`, no
// entry is read now.
Snapshot open_large_snapshot(const Path& path, std::optional<int64_t> checked_step = std::nullopt);

using SnapshotLoader = std::function<Snapshot(const Path&)>;

// A hash of all that it holds, which unlike the digest covers incidental entries too.
Hash128 contents_of_snapshot(const Path& path);

// The other files that its manifest names, without those of its bases.
std::vector<Path> parts_of_snapshot(const Path& path);

// Reads all but the state, at a cost that does not depend on the size of the tensors.
Snapshot read_snapshot_summary(const Path& path);

// The version of docs/format.md that is the newest to this build. A file that needs nothing of
// version 2 is written as version 1.
inline constexpr uint32_t kFormatVersion = 2;

}  // namespace trainback
