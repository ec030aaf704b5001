// Places from which inflating can go on, kept on disk so that memory does not grow with the data.
// The index is only a shortcut: where it is missing, damaged or cannot be written, reading is
// slower.
#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "base/files.h"

namespace trainback {

struct RestartPoint {
  uint64_t output = 0;  // Inflated bytes before it.
  uint64_t input = 0;   // The first compressed byte that is wholly unread.
  uint32_t bits = 0;    // Unread in the byte before that one.
  uint32_t check = 0;   // The stream's checksum so far,
  uint32_t length = 0;  // and its length, modulo 2^32 as gzip has it.
  uint32_t window_bytes = 0;
  std::array<std::byte, 32768> window;
};

class RestartIndex {
 public:
  static constexpr uint64_t kSpacing = uint64_t{2} << 20;

  // Until this is called, nothing is found or kept. Readers may be at work already.
  void use_folder(const Path& folder, bool writable);

  // `stream` is a name that follows from the compressed content.
  std::optional<RestartPoint> find(const std::string& stream, uint64_t after, uint64_t up_to) const;
  void add(const std::string& stream, const RestartPoint& point) const;

 private:
  mutable std::mutex mutex_;
  Path folder_;
  bool writable_ = false;
};

}  // namespace trainback
