// A file's content by offset, whether it is compressed or not. Small reads at nearby offsets are
// served from one large one.
#pragma once

#include "engine/data/io/inflater.h"

namespace trainback {

struct ReadOptions {
  bool in_order = true;  // Off when only a few records are wanted.
  const RestartIndex* index = nullptr;
};

class ByteStream {
 public:
  ByteStream(const Path& path, const ReadOptions& options);

  // From these on, offsets count in the content that they uncover.
  void inflate_if_gzip();
  void inflate(const Deflated& stream);
  void narrow(uint64_t begin, uint64_t end, uint32_t crc);

  bool compressed() const { return inflater_ != nullptr; }
  uint64_t file_size() const { return file_.size(); }

  // What is at hand from `offset` on, until the next call: at least `count` bytes, which should be
  // few, unless the content ends first. Throws BadRecord if damage ends it.
  Bytes peek(uint64_t offset, size_t count) {
    if (offset < start_ || offset + count > start_ + filled_) return refill(offset, count);
    return Bytes(block_).subspan(offset - start_, filled_ - (offset - start_));
  }

  // The same, but exactly `count` bytes. `what` is for the message when there are fewer.
  Bytes require(uint64_t offset, size_t count, std::string_view what);

  // Adds `count` bytes to `to`, or as many as there are, and returns how many. Never allocates for
  // bytes that are not there.
  uint64_t append_to(Buffer& to, uint64_t offset, uint64_t count);

  // Checks the content against its checksum, if it has one, once a reader has come to its `end`.
  // Throws BadRecord.
  void reach_end(uint64_t end);

 private:
  // Of a narrowed stream. It grows as the content is read in order.
  struct Crc {
    uint32_t expected = 0;
    uint32_t found = 0;
    uint64_t covered = 0;
  };

  size_t read_plain(uint64_t offset, std::span<std::byte> into);
  Bytes refill(uint64_t offset, size_t count);
  void inflate_up_to(uint64_t offset, size_t count);

  InputFile file_;
  ReadOptions options_;
  uint64_t begin_ = 0;
  uint64_t size_;
  std::unique_ptr<Inflater> inflater_;
  std::optional<Crc> crc_;
  Buffer block_;
  uint64_t start_ = 0;
  uint64_t filled_ = 0;
};

}  // namespace trainback
