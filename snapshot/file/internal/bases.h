// What a new snapshot can leave out because the run's earlier ones have it. A chunk's base is
// always a chunk without a base of its own, so there are no chains.
#pragma once

#include <map>
#include <set>

#include "snapshot/file/internal/stored_snapshot.h"
#include "snapshot/file/snapshot_writer.h"

namespace trainback::internal {

class Bases {
 public:
  Bases() = default;  // None: the snapshot stands alone.

  // Offers the snapshot `layout.previous` in `folder`, and its own bases; with a `rank`, that
  // rank's slice files of them. Unreadable ones are left out, and so are all of them if the gain
  // would be too small. `state` has the entries that are in memory.
  Bases(const Path& folder, const SnapshotLayout& layout, std::optional<uint32_t> rank,
        const Manifest& planned, const State& state);

  // Fills in `chunk` without looking at its bytes, if its entry is unchanged and it can be shared.
  bool share_unread(const StoredEntry& entry, size_t number, StoredChunk& chunk) const;

  // Whether an entry has changed so little that its differences compress better than its values.
  // Only one chunk is read to decide.
  bool favours_differences(const StoredEntry& entry, Bytes values, ChunkScratch& scratch) const;

  // Returns the bytes to store, which are valid until `scratch` is used again. `chunk` comes with
  // its hash, and gets its base set. The base is read and checked, so that no chunk depends on
  // damaged bytes.
  Bytes encode(const StoredEntry& entry, size_t number, Bytes raw, bool try_differences,
               ChunkScratch& scratch, StoredChunk& chunk) const;

 private:
  struct Candidate {
    const StoredSnapshot* snapshot;
    const StoredChunk* base;
    const StoredChunk* latest;  // In the previous snapshot.
  };

  bool open(const Path& folder, int64_t step, std::optional<uint32_t> rank);
  void drop_least_used();
  bool mostly_unchanged(const Manifest& planned, const State& state) const;
  std::optional<Candidate> find(const StoredEntry& entry, size_t number) const;
  static bool load(const Candidate& candidate, DType dtype, size_t bytes, ChunkScratch& scratch);

  std::map<int64_t, StoredSnapshot> snapshots_;
  Manifest previous_;
  std::set<std::string> unchanged_;
  bool large_ = false;
};

}  // namespace trainback::internal
