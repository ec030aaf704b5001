#pragma once

#include <algorithm>

#include "snapshot/files.h"

namespace trainback {

// Serves small reads at nearby offsets from one large one.
class BufferedFile {
 public:
  BufferedFile(const Path& path, bool read_ahead)
      : file_(path), block_(read_ahead ? std::min(kBlockBytes, file_.size()) : 0) {}

  uint64_t size() const { return file_.size(); }

  // Adds `count` bytes to `to`, or as many as the file has.
  void append_to(Buffer& to, uint64_t offset, uint64_t count) {
    if (offset >= size()) return;
    count = std::min(count, size() - offset);
    if (count > block_.size()) {
      const size_t before = to.size();
      to.resize(before + count);
      to.resize(before + file_.read_at(offset, std::span(to).subspan(before)));
      return;
    }
    if (offset < start_ || offset + count > start_ + filled_) {
      start_ = offset;
      filled_ = file_.read_at(offset, block_);
    }
    const std::byte* from = block_.data() + (offset - start_);
    to.insert(to.end(), from, from + std::min(count, start_ + filled_ - offset));
  }

 private:
  static constexpr uint64_t kBlockBytes = uint64_t{64} << 10;

  InputFile file_;
  Buffer block_;
  uint64_t start_ = 0;
  uint64_t filled_ = 0;
};

}  // namespace trainback
