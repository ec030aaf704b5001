#include "engine/data/file_reader.h"

#include <condition_variable>
#include <deque>
#include <thread>
#include <tuple>

#include "engine/kernels/float_mode.h"

namespace trainback {
namespace {

void reset(RecordRef& record, const RecordPlace& place) {
  record.place = place;
  record.bytes.clear();
  record.damage.reset();
  record.by_value = false;
}

class WholeFile : public FileReader {
 public:
  bool read(RecordPlace& next, RecordRef& record) override {
    if (next.index > 0) return false;
    reset(record, next);
    ++next.index;
    return true;
  }
};

class AheadReader : public FileReader {
 public:
  AheadReader(std::unique_ptr<FileReader> input, const RecordPlace& start, const ReadAhead& amount)
      : input_(std::move(input)), amount_(amount), thread_([this, start] { work(start); }) {}

  ~AheadReader() override {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    lock.unlock();
    changed_.notify_all();
    thread_.join();
  }

  bool read(RecordPlace& next, RecordRef& record) override {
    while (taken_ == current_.records.size()) {
      if (current_.error) std::rethrow_exception(current_.error);
      if (current_.last) return false;
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return !ready_.empty(); });
      current_ = std::move(ready_.front());
      ready_.pop_front();
      taken_ = 0;
      changed_.notify_all();
    }
    std::tie(record, next) = std::move(current_.records[taken_++]);
    return true;
  }

 private:
  struct Chunk {
    std::vector<std::pair<RecordRef, RecordPlace>> records;  // Each with the place after it.
    bool last = false;
    std::exception_ptr error;
  };

  Chunk read_chunk(RecordPlace& next) {
    Chunk chunk;
    try {
      while (!chunk.last && std::ssize(chunk.records) < amount_.records) {
        RecordRef record;
        chunk.last = !input_->read(next, record);
        if (!chunk.last) chunk.records.emplace_back(std::move(record), next);
      }
    } catch (...) {
      chunk.error = std::current_exception();
      chunk.last = true;
    }
    return chunk;
  }

  void work(RecordPlace next) {
    const StandardFloatMode mode;
    for (bool last = false; !last;) {
      Chunk chunk = read_chunk(next);
      last = chunk.last;
      std::unique_lock lock(mutex_);
      ready_.push_back(std::move(chunk));
      changed_.notify_all();
      changed_.wait(lock, [&] { return stopping_ || std::ssize(ready_) < amount_.chunks; });
      last = last || stopping_;
    }
  }

  std::unique_ptr<FileReader> input_;
  ReadAhead amount_;
  Chunk current_;
  size_t taken_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Chunk> ready_;
  bool stopping_ = false;
  std::thread thread_;  // Last, since it uses the rest.
};

}  // namespace

DirectReader::DirectReader(const Source& source, size_t file, const ReadOptions& options) {
  try {
    reader_ = source.open(file, options);
  } catch (const BadRecord& bad) {
    unopened_ = std::make_unique<BadRecord>(bad);
  }
}

bool DirectReader::read(RecordPlace& next, RecordRef& record) {
  if (next.offset == kEndOfFile) return false;
  reset(record, next);
  int64_t after = kEndOfFile;
  try {
    if (unopened_) throw BadRecord(*unopened_);
    if (!reader_->read(record.place, after, record.bytes)) return false;
  } catch (const BadRecord& bad) {
    record.bytes.clear();
    record.damage = std::make_unique<BadRecord>(bad);
  }
  ++next.index;
  next.offset = after;
  return true;
}

void DirectReader::fetch(RecordRef& record) {
  if (RecordPlace place = record.place; read(place, record)) return;
  record.bytes.clear();
  record.damage = std::make_unique<BadRecord>(FailureKind::kData, "the file ends before the record",
                                              "the file as it was", "a shorter one");
}

std::unique_ptr<FileReader> refer_to_whole_file() { return std::make_unique<WholeFile>(); }

std::unique_ptr<FileReader> read_ahead(std::unique_ptr<FileReader> input, const RecordPlace& start,
                                       const ReadAhead& amount) {
  return std::make_unique<AheadReader>(std::move(input), start, amount);
}

}  // namespace trainback
