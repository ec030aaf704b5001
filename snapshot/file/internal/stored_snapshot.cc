#include "snapshot/file/internal/stored_snapshot.h"

#include <algorithm>

#include "base/error.h"

namespace trainback::internal {

StoredSnapshot::StoredSnapshot(const Path& path, FileKind kind)
    : path_(path), file_(path), manifest_(read_manifest(file_.value(), kind)) {
  check_parts(path, manifest_);
}

StoredSnapshot StoredSnapshot::slice_file(uint32_t rank) const {
  const auto listed = std::ranges::lower_bound(manifest_.slice_files, rank, {}, &SliceFile::rank);
  const Path file = slice_file_path(path_, manifest_.first_slice_file, rank);
  if (listed == manifest_.slice_files.end() || listed->rank != rank || !path_exists(file)) {
    throw Damage("{} is damaged: its part {}, with the slices of rank {}, is missing",
                 path_.string(), file.filename().string(), rank);
  }
  StoredSnapshot slices(file, kSliceFile);
  const Manifest& found = slices.manifest_;
  if (found.contents() != listed->contents || found.summary.step != manifest_.summary.step ||
      !found.slice_files.empty() ||
      !std::ranges::includes(manifest_.slice_bases, found.summary.bases)) {
    throw Damage("{} is damaged: it is another snapshot's part", file.string());
  }
  slices.file_.reset();
  return slices;
}

Bytes StoredSnapshot::read_stored(const StoredChunk& chunk, Buffer& buffer) const {
  if (buffer.size() < chunk.bytes) buffer.resize(chunk.bytes);
  const std::span<std::byte> stored = std::span(buffer).first(chunk.bytes);
  // A part is opened for each chunk, since there may be more parts than descriptors.
  const size_t count = chunk.part == 0 && file_
                           ? file_->read_at(chunk.offset, stored)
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
