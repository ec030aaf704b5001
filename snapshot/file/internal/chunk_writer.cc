#include "snapshot/file/internal/chunk_writer.h"

#include <condition_variable>
#include <mutex>

#include "base/parallel.h"
#include "snapshot/state/digest.h"

namespace trainback::internal {
namespace {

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
  PartWriter(const State& state, std::span<StoredEntry> entries, unsigned part) {
    uint64_t bytes = 0;
    for (StoredEntry& entry : entries) {
      if (entry.chunks.empty()) continue;
      const Entry& source = state.at(entry.path);
      const Bytes values = source.bytes;
      for (size_t number = 0; number < entry.chunks.size(); ++number) {
        if (entry.chunks[number].part != part) continue;
        if (sources_.empty() || sources_.back().entry != &entry)
          sources_.push_back({&entry, values, !source.owner});
        tasks_.push_back({sources_.size() - 1, number});
        bytes += chunk_of(values, number).size();
      }
    }
    scratch_ = std::vector<ChunkScratch>(threads_for(bytes));
  }

  // Fills in this part's chunks in the manifest, and returns them.
  std::vector<StoredChunk> write(const Bases& bases, AtomicFile& file) {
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
    bool is_lent;
    bool differences = false;
  };
  struct Task {
    size_t source;
    size_t number;
  };

  Bytes encode(const Task& task, const Bases& bases, ChunkScratch& scratch,
               StoredChunk& chunk) const {
    const Source& source = sources_[task.source];
    const DType dtype = source.entry->entry.dtype;
    Bytes raw = chunk_of(source.values, task.number);
    Bytes stored;
    if (!bases.share_unread(*source.entry, task.number, chunk)) {
      if (source.is_lent) {  // Another process may write to it, and the hash has to fit the bytes.
        scratch.raw.resize(raw.size());
        copy_bytes(raw, scratch.raw.data());
        raw = scratch.raw;
      }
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
  std::vector<ChunkScratch> scratch_;
};

}  // namespace

StoredEntry planned_entry(const std::string& path, const Entry& entry) {
  const size_t bytes = size_in_bytes(entry);
  return {path,
          {.dtype = entry.dtype,
           .shape = entry.shape,
           .incidental = entry.incidental,
           .sharded = entry.sharded},
          bytes,
          std::vector<StoredChunk>(chunk_count(bytes))};
}

std::vector<StoredChunk> write_chunks(const State& state, std::span<StoredEntry> entries,
                                      unsigned part, const Bases& bases, AtomicFile& file) {
  return PartWriter(state, entries, part).write(bases, file);
}

void commit(Manifest& manifest, ContainerWriter& container) {
  manifest.summary.digest = manifest.digest();
  manifest.summary.bases = manifest.bases();
  capnp::MallocMessageBuilder message;
  to_message(manifest, message);
  container.commit(message);
}

}  // namespace trainback::internal
