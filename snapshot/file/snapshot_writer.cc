#include "snapshot/file/snapshot_writer.h"

#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "base/parallel.h"
#include "snapshot/file/internal/bases.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

using internal::Manifest;
using internal::StoredChunk;
using internal::StoredEntry;

// Lists the chunks, and gives each part an equal stretch of the state's bytes.
Manifest plan(const Snapshot& snapshot, unsigned parts) {
  if (parts - 1 > UINT16_MAX) throw Error("a snapshot cannot have {} parts", parts);
  Manifest manifest{.summary = {snapshot.step, snapshot.numerics, snapshot.metrics},
                    .more_parts = static_cast<uint16_t>(parts - 1)};
  const uint64_t share = snapshot.state.size_bytes() / parts + 1;
  uint64_t before = 0;
  for (const auto& [path, entry] : snapshot.state.entries()) {
    StoredEntry stored{path,
                       {.dtype = entry.dtype, .shape = entry.shape, .incidental = entry.incidental},
                       entry.bytes.size()};
    for_each_chunk(entry.bytes, [&](Bytes raw) {
      stored.chunks.push_back({.part = static_cast<uint16_t>(before / share)});
      before += raw.size();
    });
    manifest.entries.push_back(std::move(stored));
  }
  return manifest;
}

// Chunks are encoded in any order, but take their places in the file in chunk order.
class Turns {
 public:
  explicit Turns(AtomicFile& file) : file_(file) {}

  uint64_t reserve(size_t number, size_t bytes) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return next_ == number; });
    ++next_;
    changed_.notify_all();
    return file_.reserve(bytes);
  }

 private:
  AtomicFile& file_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t next_ = 0;
};

class PartWriter {
 public:
  PartWriter(const State& state, Manifest& manifest, unsigned part) {
    uint64_t bytes = 0;
    for (StoredEntry& entry : manifest.entries) {
      const Bytes values = state.at(entry.path).bytes;
      for (size_t number = 0; number < entry.chunks.size(); ++number) {
        if (entry.chunks[number].part != part) continue;
        if (sources_.empty() || sources_.back().entry != &entry)
          sources_.push_back({&entry, values});
        tasks_.push_back({sources_.size() - 1, number});
        bytes += chunk_of(values, number).size();
      }
    }
    scratch_ = std::vector<internal::ChunkScratch>(threads_for(bytes));
  }

  // Fills in this part's chunks in the manifest, and returns them.
  std::vector<StoredChunk> write(const internal::Bases& bases, AtomicFile& file) {
    run_in_parallel(sources_.size(), scratch_.size(), [&](size_t i, size_t thread) {
      Source& source = sources_[i];
      source.differences =
          bases.favours_differences(*source.entry, source.values, scratch_[thread]);
    });
    Turns turns(file);
    std::vector<StoredChunk> written(tasks_.size());
    run_in_parallel(tasks_.size(), scratch_.size(), [&](size_t i, size_t thread) {
      StoredChunk& chunk = sources_[tasks_[i].source].entry->chunks[tasks_[i].number];
      Bytes stored;
      try {
        stored = encode(tasks_[i], bases, scratch_[thread], chunk);
      } catch (...) {
        turns.reserve(i, 0);  // Later chunks are waiting for this one's turn.
        throw;
      }
      chunk.offset = turns.reserve(i, stored.size());
      file.write_at(chunk.offset, stored);
      written[i] = chunk;
    });
    return written;
  }

 private:
  struct Source {
    StoredEntry* entry;
    Bytes values;
    bool differences = false;
  };
  struct Task {
    size_t source;
    size_t number;
  };

  Bytes encode(const Task& task, const internal::Bases& bases, internal::ChunkScratch& scratch,
               StoredChunk& chunk) const {
    const Source& source = sources_[task.source];
    const DType dtype = source.entry->entry.dtype;
    const Bytes raw = chunk_of(source.values, task.number);
    Bytes stored;
    if (!bases.share_unread(*source.entry, task.number, chunk)) {
      chunk.hash = hash128(raw);
      chunk.value_hash = value_hash(dtype, raw, chunk.hash);
      stored = bases.encode(*source.entry, task.number, raw, source.differences, scratch, chunk);
    }
    chunk.bytes = stored.size();
    chunk.stored_hash = hash64(stored);
    return stored;
  }

  std::vector<Source> sources_;
  std::vector<Task> tasks_;
  std::vector<internal::ChunkScratch> scratch_;
};

std::vector<StoredChunk> write_chunks(const Path& path, const State& state,
                                      const SnapshotLayout& layout, unsigned part,
                                      Manifest& manifest, AtomicFile& file) {
  const internal::Bases bases =
      layout.previous
          ? internal::Bases(path.parent_path(), *layout.previous, manifest, state, layout.unchanged)
          : internal::Bases();
  return PartWriter(state, manifest, part).write(bases, file);
}

// A part's chunks follow those of the part before.
void enter_receipts(const std::vector<Buffer>& receipts, Manifest& manifest) {
  std::vector<StoredChunk> others;
  for (const Buffer& receipt : receipts) {
    internal::parse(receipt, [&](capnp::MessageReader& message) {
      for (const StoredChunk& chunk : internal::part_from_message(message)) others.push_back(chunk);
    });
  }
  auto next = others.begin();
  bool alike = receipts.size() == manifest.more_parts;
  for (StoredEntry& entry : manifest.entries) {
    for (StoredChunk& chunk : entry.chunks) {
      if (chunk.part == 0) continue;
      alike = alike && next != others.end() && next->part == chunk.part;
      if (alike) chunk = *next++;
    }
  }
  if (!alike || next != others.end() || manifest.bases().size() > internal::kMaxBases) {
    throw Error("the processes do not agree on what state {} holds", manifest.summary.step);
  }
}

}  // namespace

Hash128 write_snapshot(const Path& path, const Snapshot& snapshot) {
  return write_snapshot(path, snapshot, {}).digest;
}

Snapshot write_snapshot(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                        const AwaitParts& await_parts) {
  Manifest manifest = plan(snapshot, layout.parts);
  internal::ContainerWriter container(path, internal::kSnapshotFile);
  write_chunks(path, snapshot.state, layout, 0, manifest, container.file());
  if (layout.parts > 1) enter_receipts(await_parts(), manifest);
  for (unsigned part = 1; part < layout.parts; ++part) {
    if (path_exists(internal::part_path(path, part))) continue;
    throw Error(
        "process {} wrote its part of {} where this one cannot see it; the run must be on a "
        "file system that all share",
        part, path.string());
  }
  manifest.summary.digest = manifest.digest();
  manifest.summary.bases = manifest.bases();
  capnp::MallocMessageBuilder message;
  to_message(manifest, message);
  container.commit(message);
  return manifest.summary;
}

Buffer write_snapshot_part(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                           unsigned part) {
  Manifest manifest = plan(snapshot, layout.parts);
  internal::ContainerWriter container(internal::part_path(path, part), internal::kPartFile);
  capnp::MallocMessageBuilder message;
  internal::to_message(write_chunks(path, snapshot.state, layout, part, manifest, container.file()),
                       message);
  container.commit(message);
  return internal::serialize(message);
}

}  // namespace trainback
