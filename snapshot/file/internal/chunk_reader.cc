#include "snapshot/file/internal/chunk_reader.h"

#include "base/error.h"
#include "snapshot/state/digest.h"

namespace trainback::internal {

ChunkReader::ChunkReader(const Path& snapshot) : own_(snapshot) {
  const auto base_at = [&](int64_t step) { return snapshot.parent_path() / snapshot_name(step); };
  for (const int64_t step : manifest().summary.bases) {
    if (path_exists(base_at(step))) continue;
    throw Damage(
        "{} needs {} beside it, and that is missing (`trainback bundle` makes a file that "
        "stands alone)",
        snapshot.string(), snapshot_name(step));
  }
  open_bases([&](int64_t step) { return StoredSnapshot(base_at(step)); });
}

ChunkReader::ChunkReader(const ChunkReader& snapshot, uint32_t rank)
    : own_(snapshot.own_.slice_file(rank)) {
  open_bases([&](int64_t step) { return snapshot.bases_.at(step).slice_file(rank); });
}

void ChunkReader::open_bases(const std::function<StoredSnapshot(int64_t)>& open) {
  try {
    for (const int64_t step : manifest().summary.bases) bases_.emplace(step, open(step));
  } catch (const Damage& damage) {
    throw Damage("{} needs another snapshot, and {}", path().string(), damage.what());
  }
}

void ChunkReader::read_base(const StoredEntry& entry, size_t number, ChunkScratch& scratch,
                            std::span<std::byte> raw) const {
  const StoredSnapshot& holder = bases_.at(entry.chunks[number].base);
  try {
    const StoredChunk* base = holder.base_for(entry, number);
    if (base == nullptr) throw Damage("it is not the one that was there");
    holder.decode(*base, entry.entry.dtype, {}, scratch, raw);
  } catch (const Damage& damage) {
    throw Damage("{} needs another snapshot, and {} is damaged in {}: {}", own_.path().string(),
                 holder.path().string(), entry.path, damage.what());
  }
}

void ChunkReader::read(const StoredEntry& entry, size_t number, ChunkScratch& scratch,
                       std::span<std::byte> raw) const {
  const StoredChunk& chunk = entry.chunks[number];
  const DType dtype = entry.entry.dtype;
  const bool has_base = chunk.base != kNoBase;
  if (has_base && chunk.bytes > 0) scratch.base.resize(raw.size());
  if (has_base) read_base(entry, number, scratch, chunk.bytes > 0 ? scratch.base : raw);
  try {
    if (chunk.bytes > 0) own_.decode(chunk, dtype, has_base ? scratch.base : Bytes(), scratch, raw);
    if (hash128(raw) != chunk.hash || value_hash(dtype, raw, chunk.hash) != chunk.value_hash) {
      throw Damage("{}", has_base ? "the snapshot that it needs is not the one that was there"
                                  : "a chunk's checksum is wrong");
    }
  } catch (const Damage& damage) {
    throw Damage("{} is damaged in {}: {}", part_path(own_.path(), chunk.part).string(), entry.path,
                 damage.what());
  }
}

}  // namespace trainback::internal
