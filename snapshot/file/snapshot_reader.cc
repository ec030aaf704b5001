#include <atomic>
#include <mutex>

#include "base/error.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "snapshot/file/entry_reader.h"
#include "snapshot/file/internal/chunk_reader.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

using internal::ChunkReader;
using internal::ChunkScratch;
using internal::Manifest;
using internal::StoredEntry;

constexpr uint64_t kLargeSnapshot = uint64_t{64} << 20;
constexpr uint64_t kSmallestLeftOnDisk = uint64_t{16} << 10;

// A block of an entry, and the chunks that hold it. An entry without a grid is one slice.
struct Slice {
  const StoredEntry* whole;
  Box box;
  const ChunkReader* file;
  const StoredEntry* stored;
  // Where its values go, if anywhere: into the memory of that block of the entry.
  const Box* wanted = nullptr;
  std::byte* into = nullptr;
};

class SnapshotReader {
 public:
  explicit SnapshotReader(const Path& path) : own_(path) {}

  const Path& path() const { return own_.path(); }
  const Manifest& manifest() const { return own_.manifest(); }

  Slice slice_in(const StoredEntry& entry, const internal::Grid::Cell& cell) const {
    const ChunkReader& file = slice_file(cell.file);
    const StoredEntry* stored = file.manifest().find_like(
        {internal::slice_name(entry.path, cell.box), {entry.entry.dtype, cell.box.shape}});
    if (stored == nullptr) {
      throw Damage("{} is damaged: its part {} lacks the slice {} of {}", path().string(),
                   file.path().filename().string(), describe(cell.box), entry.path);
    }
    return {&entry, cell.box, &file, stored};
  }

  // Those that share elements with the box.
  std::vector<Slice> slices_of(const StoredEntry& entry, const Box& box) const {
    if (!entry.grid) return {{&entry, Box::whole(entry.entry.shape), &own_, &entry}};
    std::vector<Slice> slices;
    for (const auto& cell : entry.grid->cells_in(box)) slices.push_back(slice_in(entry, cell));
    return slices;
  }

  // Checks that the chunks that were read have the hashes that the digest is made of.
  void check_hashes(const StoredEntry& entry, uint64_t sum, std::span<const Slice> slices) const {
    if (entry.hashes.empty()) return;
    std::vector<Hash128> found{hash_of_sum(sum)};
    if (!summed_) {
      found.clear();
      for (const Slice& slice : slices) {
        for (const auto& chunk : slice.stored->chunks) found.push_back(chunk.value_hash);
      }
    }
    if (found != entry.hashes) {
      throw Damage("{} is damaged: {} does not have its hash", path().string(), entry.path);
    }
  }

  bool is_summed() const { return summed_; }

 private:
  const ChunkReader& slice_file(uint32_t place) const {
    const std::scoped_lock lock(mutex_);
    return slice_files_.try_emplace(place, own_, manifest().slice_files[place].rank).first->second;
  }

  ChunkReader own_;
  bool summed_ = own_.manifest().is_summed();
  mutable std::mutex mutex_;
  mutable std::map<uint32_t, ChunkReader> slice_files_;  // Each is opened when it is first needed.
};

// Returns the chunk's values, or nothing if none of them is wanted.
Bytes read_chunk(const Slice& slice, size_t number, ChunkScratch& scratch) {
  const auto width = static_cast<int64_t>(size_of(slice.stored->entry.dtype));
  const size_t bytes = std::min(kChunkBytes, slice.stored->bytes - number * kChunkBytes);
  const int64_t begin = static_cast<int64_t>(number * kChunkBytes) / width;
  const int64_t count = static_cast<int64_t>(bytes) / width;
  std::vector<Overlap::Run> runs;
  if (slice.wanted != nullptr) {
    Overlap(slice.box, *slice.wanted).for_each_run(begin, begin + count, [&](const auto& run) {
      runs.push_back(run);
    });
    if (runs.empty()) return {};
  }
  if (runs.size() == 1 && runs.front().length == count) {
    const std::span raw(slice.into + runs.front().in_second * width, bytes);
    slice.file->read(*slice.stored, number, scratch, raw);
    return raw;
  }
  scratch.raw.resize(bytes);
  slice.file->read(*slice.stored, number, scratch, scratch.raw);
  for (const Overlap::Run& run : runs) {
    copy_bytes(Bytes(scratch.raw).subspan((run.in_first - begin) * width, run.length * width),
               slice.into + run.in_second * width);
  }
  return scratch.raw;
}

// Returns the sum of each slice's elements, or zeros if it is not `summing`.
std::vector<uint64_t> read_slices(std::span<const Slice> slices, bool summing) {
  std::vector<std::pair<size_t, size_t>> chunks;
  uint64_t bytes = 0;
  for (size_t i = 0; i < slices.size(); ++i) {
    for (size_t number = 0; number < slices[i].stored->chunks.size(); ++number) {
      chunks.emplace_back(i, number);
    }
    bytes += slices[i].stored->bytes;
  }
  std::vector<uint64_t> sums(slices.size());
  std::vector<ChunkScratch> scratch(threads_for(bytes));
  run_in_parallel(chunks.size(), scratch.size(), [&](size_t task, size_t thread) {
    const auto [i, number] = chunks[task];
    const Bytes raw = read_chunk(slices[i], number, scratch[thread]);
    if (!summing) return;
    const Entry& whole = slices[i].whole->entry;
    std::atomic_ref(sums[i]) +=
        element_sum(whole.dtype, whole.shape, slices[i].box, number * kChunkBytes, raw);
  });
  return sums;
}

// Reads whole entries together, and adds them to `state` if there is one.
void read_entries(const SnapshotReader& reader, const std::vector<const StoredEntry*>& entries,
                  State* state) {
  uint64_t bytes = 0;
  for (const StoredEntry* stored : entries) bytes += stored->bytes;
  if (state != nullptr) require_memory(bytes, reader.path().string());
  std::vector<Box> boxes;
  boxes.reserve(entries.size());
  std::vector<Slice> slices;
  std::vector<size_t> ends;
  for (const StoredEntry* stored : entries) {
    const Box& box = boxes.emplace_back(Box::whole(stored->entry.shape));
    std::vector<Slice> own = reader.slices_of(*stored, box);
    if (state != nullptr) {
      const std::shared_ptr<std::byte> memory = allocate_untouched<std::byte>(stored->bytes);
      Entry entry = stored->entry;
      entry.bytes = {memory.get(), stored->bytes};
      entry.owner = memory;
      state->add(stored->path, std::move(entry));
      for (Slice& slice : own) std::tie(slice.wanted, slice.into) = std::pair(&box, memory.get());
    }
    slices.insert(slices.end(), own.begin(), own.end());
    ends.push_back(slices.size());
  }
  const std::vector<uint64_t> sums = read_slices(slices, reader.is_summed());
  for (size_t i = 0, start = 0; i < entries.size(); start = ends[i++]) {
    uint64_t sum = 0;
    for (size_t slice = start; slice < ends[i]; ++slice) sum += sums[slice];
    reader.check_hashes(*entries[i], sum, std::span(slices).subspan(start, ends[i] - start));
  }
}

template <class Predicate>
std::vector<const StoredEntry*> entries_where(const Manifest& manifest, const Predicate& holds) {
  std::vector<const StoredEntry*> found;
  for (const StoredEntry& stored : manifest.entries) {
    if (holds(stored)) found.push_back(&stored);
  }
  return found;
}

bool any_entry(const StoredEntry& /*stored*/) { return true; }
bool stays_on_disk(const StoredEntry& stored) { return stored.grid || stored.entry.sharded; }

class StoredValues final : public RemoteValues {
 public:
  StoredValues(std::shared_ptr<const SnapshotReader> reader, const StoredEntry& entry,
               bool is_for_peers)
      : reader_(std::move(reader)), entry_(entry), is_for_peers_(is_for_peers) {}

  void read(const Box& box, std::span<std::byte> into) const override {
    std::vector<Slice> slices = reader_->slices_of(entry_, box);
    for (Slice& slice : slices) std::tie(slice.wanted, slice.into) = std::pair(&box, into.data());
    read_slices(slices, false);
  }

  std::vector<Hash128> hashes(bool summed) const override {
    if (summed != reader_->is_summed()) return {};
    if (summed || entry_.grid) return entry_.hashes;
    std::vector<Hash128> found;
    found.reserve(entry_.chunks.size());
    for (const auto& chunk : entry_.chunks) found.push_back(chunk.value_hash);
    return found;
  }

  std::optional<Origin> origin() const override {
    if (!is_for_peers_) return std::nullopt;
    return Origin{reader_->path().string(), entry_.path};
  }

 private:
  std::shared_ptr<const SnapshotReader> reader_;
  const StoredEntry& entry_;
  bool is_for_peers_;  // Whether remote_entries() gives it to another process too.
};

State as_remote(const std::shared_ptr<const SnapshotReader>& reader,
                const std::vector<const StoredEntry*>& entries, bool is_for_peers) {
  State state;
  for (const StoredEntry* stored : entries) {
    Entry entry = stored->entry;
    entry.remote = std::make_shared<const StoredValues>(reader, *stored, is_for_peers);
    state.add(stored->path, std::move(entry));
  }
  return state;
}

State remote_entries(const std::shared_ptr<const SnapshotReader>& reader) {
  return as_remote(reader, entries_where(reader->manifest(), stays_on_disk), true);
}

}  // namespace

State remote_entries(const Path& path) {
  return remote_entries(std::make_shared<const SnapshotReader>(path));
}

Snapshot read_snapshot(const Path& path) {
  const SnapshotReader reader(path);
  Snapshot snapshot = reader.manifest().summary;
  read_entries(reader, entries_where(reader.manifest(), any_entry), &snapshot.state);
  return snapshot;
}

Snapshot open_snapshot(const Path& path, const std::function<void(const Path&)>& check) {
  const auto reader = std::make_shared<const SnapshotReader>(path);
  Snapshot snapshot = reader->manifest().summary;
  snapshot.state = remote_entries(reader);
  if (has_remote_values(snapshot.state)) check(path);
  read_entries(*reader, entries_where(reader->manifest(), std::not_fn(stays_on_disk)),
               &snapshot.state);
  return snapshot;
}

Snapshot open_large_snapshot(const Path& path, std::optional<int64_t> checked_step) {
  const auto reader = std::make_shared<const SnapshotReader>(path);
  const Manifest& manifest = reader->manifest();
  Snapshot snapshot = manifest.summary;
  if (snapshot.step == checked_step) {
    snapshot.state = as_remote(reader, entries_where(manifest, any_entry), false);
    return snapshot;
  }
  uint64_t bytes = 0;
  for (const StoredEntry& stored : manifest.entries) bytes += stored.bytes;
  require_memory(bytes, path.string());
  // The writer may remove a snapshot. Its open file outlives that, but its parts are not kept open.
  const auto is_left = [&](const StoredEntry& it) {
    return bytes >= kLargeSnapshot && it.bytes >= kSmallestLeftOnDisk && !it.grid &&
           manifest.more_parts == 0;
  };
  const std::vector<const StoredEntry*> left = entries_where(manifest, is_left);
  read_entries(*reader, left, nullptr);
  snapshot.state = as_remote(reader, left, false);
  read_entries(*reader, entries_where(manifest, std::not_fn(is_left)), &snapshot.state);
  return snapshot;
}

std::optional<Entry> read_entry(const Path& snapshot, const std::string& path, size_t max_bytes) {
  const SnapshotReader reader(snapshot);
  const auto found = entries_where(reader.manifest(), [&](const StoredEntry& stored) {
    return stored.path == path && stored.bytes <= max_bytes;
  });
  if (found.empty()) return std::nullopt;
  State state;
  read_entries(reader, found, &state);
  return state.at(path);
}

Snapshot check_snapshot(const Path& path) {
  const SnapshotReader reader(path);
  read_entries(reader, entries_where(reader.manifest(), any_entry), nullptr);
  return reader.manifest().summary;
}

void check_remote_entries(const Path& path, unsigned share, unsigned shares) {
  const SnapshotReader reader(path);
  std::vector<Slice> slices;
  for (const StoredEntry* entry : entries_where(reader.manifest(), stays_on_disk)) {
    if (!entry->grid && share == 0) {
      slices.push_back(reader.slices_of(*entry, Box::whole(entry->entry.shape)).front());
    }
    for (size_t i = 0; entry->grid && i < entry->grid->files.size(); ++i) {
      if (reader.manifest().slice_files[entry->grid->files[i]].rank % shares != share) continue;
      slices.push_back(reader.slice_in(*entry, entry->grid->cell(i)));
    }
  }
  read_slices(slices, false);
}

Snapshot check_and_open_snapshot(const Path& path) {
  return open_snapshot(path, [](const Path& file) { check_remote_entries(file); });
}

Snapshot read_snapshot_summary(const Path& path) {
  return internal::read_manifest(InputFile(path)).summary;
}

Hash128 contents_of_snapshot(const Path& path) {
  return internal::read_manifest(InputFile(path)).contents();
}

std::vector<Path> parts_of_snapshot(const Path& path) {
  const Manifest manifest = internal::read_manifest(InputFile(path));
  std::vector<Path> parts;
  for (unsigned part = 1; part <= manifest.more_parts; ++part) {
    parts.push_back(internal::part_path(path, part));
  }
  for (const internal::SliceFile& file : manifest.slice_files) {
    parts.push_back(internal::slice_file_path(path, manifest.first_slice_file, file.rank));
  }
  return parts;
}

}  // namespace trainback
