// A snapshot, or one of its slice files, that is open for reading chunks, on any number of threads.
#pragma once

#include "snapshot/file/codec.h"
#include "snapshot/file/internal/manifest.h"

namespace trainback::internal {

// One thread's working memory.
struct ChunkScratch {
  Codec codec;
  Buffer stored;
  Buffer base;
  Buffer raw;
};

class StoredSnapshot {
 public:
  explicit StoredSnapshot(const Path& path) : StoredSnapshot(path, kSnapshotFile) {}

  // The file in which that rank has written its slices. Throws Damage if there is none.
  StoredSnapshot slice_file(uint32_t rank) const;

  const Path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }

  // Both check what they read, and throw Damage without saying where.
  Bytes read_stored(const StoredChunk& chunk, Buffer& buffer) const;
  void decode(const StoredChunk& chunk, DType dtype, Bytes base, ChunkScratch& scratch,
              std::span<std::byte> raw) const;

  // That chunk of the entry with the same path, type and shape, if it can serve as a base.
  // Otherwise null.
  const StoredChunk* base_for(const StoredEntry& entry, size_t number) const;

 private:
  StoredSnapshot(const Path& path, FileKind kind);

  Path path_;
  std::optional<InputFile> file_;  // Not for a slice file.
  Manifest manifest_;
};

}  // namespace trainback::internal
