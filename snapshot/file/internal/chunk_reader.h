// Reads the chunks of one snapshot or slice file, with the bases that they need.
#pragma once

#include <map>

#include "snapshot/file/internal/stored_snapshot.h"

namespace trainback::internal {

class ChunkReader {
 public:
  explicit ChunkReader(const Path& snapshot);
  ChunkReader(const ChunkReader& snapshot, uint32_t rank);  // That rank's slice file.

  const Path& path() const { return own_.path(); }
  const Manifest& manifest() const { return own_.manifest(); }

  // Fills `raw` with that chunk of one of the manifest's entries, or throws Damage. On any thread.
  void read(const StoredEntry& entry, size_t number, ChunkScratch& scratch,
            std::span<std::byte> raw) const;

 private:
  void open_bases(const std::function<StoredSnapshot(int64_t)>& open);
  void read_base(const StoredEntry& entry, size_t number, ChunkScratch& scratch,
                 std::span<std::byte> raw) const;

  StoredSnapshot own_;
  std::map<int64_t, StoredSnapshot> bases_;
};

}  // namespace trainback::internal
