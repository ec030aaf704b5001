#include "snapshot/file/internal/stored_snapshot.h"

#include "base/error.h"

namespace trainback::internal {

StoredSnapshot::StoredSnapshot(const Path& path) : file_(path), manifest_(read_manifest(file_)) {
  check_parts(path, manifest_);
}

Bytes StoredSnapshot::read_stored(const StoredChunk& chunk, Buffer& buffer) const {
  if (buffer.size() < chunk.bytes) buffer.resize(chunk.bytes);
  const std::span<std::byte> stored = std::span(buffer).first(chunk.bytes);
  // A part is opened for each chunk, since there may be more parts than descriptors.
  const size_t count = chunk.part == 0
                           ? file_.read_at(chunk.offset, stored)
                           : InputFile(part_path(path(), chunk.part)).read_at(chunk.offset, stored);
  if (count != stored.size() || hash64(stored) != chunk.stored_hash) {
    throw Damage("a chunk's checksum is wrong");
  }
  return stored;
}

void StoredSnapshot::decode(const StoredChunk& chunk, DType dtype, Bytes base,
                            ChunkScratch& scratch, std::span<std::byte> raw) const {
  scratch.codec.decode(dtype, read_stored(chunk, scratch.stored), raw, base);
}

const StoredChunk* StoredSnapshot::base_for(const StoredEntry& entry, size_t number) const {
  const StoredEntry* own = manifest_.find_like(entry);
  return own != nullptr && own->chunks[number].base == kNoBase ? &own->chunks[number] : nullptr;
}

}  // namespace trainback::internal
