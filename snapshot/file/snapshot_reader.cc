#include <map>

#include "base/error.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "snapshot/file/entry_reader.h"
#include "snapshot/file/internal/stored_snapshot.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

using internal::ChunkScratch;
using internal::StoredChunk;
using internal::StoredEntry;
using internal::StoredSnapshot;

class SnapshotReader {
 public:
  // Returns where to put a chunk, given its entry's position, its number, and the reading thread.
  using Destination = std::function<std::span<std::byte>(size_t, size_t, size_t)>;

  explicit SnapshotReader(const Path& path) : own_(path) {
    for (const int64_t step : manifest().summary.bases) {
      const Path base = path.parent_path() / internal::snapshot_name(step);
      if (!path_exists(base)) {
        throw Damage(
            "{} needs {} beside it, and that is missing (`trainback bundle` makes a file that "
            "stands alone)",
            path.string(), base.filename().string());
      }
      try {
        bases_.emplace(step, base);
      } catch (const Damage& damage) {
        throw Damage("{} needs another snapshot, and {}", path.string(), damage.what());
      }
    }
  }

  const internal::Manifest& manifest() const { return own_.manifest(); }
  size_t threads() const { return threads_; }

  void read_all(const Destination& destination) const {
    const std::vector<StoredEntry>& entries = manifest().entries;
    std::vector<std::pair<size_t, size_t>> chunks;
    for (size_t i = 0; i < entries.size(); ++i) {
      for (size_t number = 0; number < entries[i].chunks.size(); ++number) {
        chunks.emplace_back(i, number);
      }
    }
    std::vector<ChunkScratch> scratch(threads_);
    run_in_parallel(chunks.size(), threads_, [&](size_t task, size_t thread) {
      const auto [i, number] = chunks[task];
      read(entries[i], number, scratch[thread], destination(i, number, thread));
    });
  }

  void read_one(const StoredEntry& entry, std::span<std::byte> into) const {
    ChunkScratch scratch;
    for (size_t number = 0; number < entry.chunks.size(); ++number) {
      read(entry, number, scratch, chunk_of(into, number));
    }
  }

 private:
  void read_base(const StoredEntry& entry, size_t number, ChunkScratch& scratch,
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

  void read(const StoredEntry& entry, size_t number, ChunkScratch& scratch,
            std::span<std::byte> raw) const {
    const StoredChunk& chunk = entry.chunks[number];
    const DType dtype = entry.entry.dtype;
    const bool has_base = chunk.base != internal::kNoBase;
    if (has_base && chunk.bytes > 0) scratch.base.resize(raw.size());
    if (has_base) read_base(entry, number, scratch, chunk.bytes > 0 ? scratch.base : raw);
    try {
      if (chunk.bytes > 0)
        own_.decode(chunk, dtype, has_base ? scratch.base : Bytes(), scratch, raw);
      if (hash128(raw) != chunk.hash || value_hash(dtype, raw, chunk.hash) != chunk.value_hash) {
        throw Damage("{}", has_base ? "the snapshot that it needs is not the one that was there"
                                    : "a chunk's checksum is wrong");
      }
    } catch (const Damage& damage) {
      throw Damage("{} is damaged in {}: {}", internal::part_path(own_.path(), chunk.part).string(),
                   entry.path, damage.what());
    }
  }

  StoredSnapshot own_;
  size_t threads_ = threads_for(manifest().state_bytes());
  std::map<int64_t, StoredSnapshot> bases_;
};

}  // namespace

Snapshot read_snapshot(const Path& path) {
  const SnapshotReader reader(path);
  require_memory(reader.manifest().state_bytes(), path.string());
  Snapshot snapshot = reader.manifest().summary;
  std::vector<std::span<std::byte>> values;
  for (const StoredEntry& stored : reader.manifest().entries) {
    const std::shared_ptr<std::byte> memory = allocate_untouched<std::byte>(stored.bytes);
    Entry entry = stored.entry;
    entry.bytes = values.emplace_back(memory.get(), stored.bytes);
    entry.owner = memory;
    snapshot.state.add(stored.path, std::move(entry));
  }
  reader.read_all([&](size_t i, size_t number, size_t) { return chunk_of(values[i], number); });
  return snapshot;
}

std::optional<Entry> read_entry(const Path& snapshot, const std::string& path, size_t max_bytes) {
  const SnapshotReader reader(snapshot);
  for (const StoredEntry& stored : reader.manifest().entries) {
    if (stored.path != path || stored.bytes > max_bytes) continue;
    const auto values = std::make_shared<Buffer>(stored.bytes);
    reader.read_one(stored, *values);
    Entry entry = stored.entry;
    entry.bytes = *values;
    entry.owner = values;
    return entry;
  }
  return std::nullopt;
}

Snapshot check_snapshot(const Path& path) {
  const SnapshotReader reader(path);
  std::vector<Buffer> chunks(reader.threads());
  reader.read_all([&](size_t i, size_t number, size_t thread) {
    chunks[thread].resize(
        std::min(kChunkBytes, reader.manifest().entries[i].bytes - number * kChunkBytes));
    return std::span(chunks[thread]);
  });
  return reader.manifest().summary;
}

Snapshot read_snapshot_summary(const Path& path) {
  return internal::read_manifest(InputFile(path)).summary;
}

}  // namespace trainback
