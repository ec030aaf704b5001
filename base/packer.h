// Serializes values into a buffer, in order. A string or a byte range follows its 64-bit length.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"

namespace trainback {

class Packer {
 public:
  template <class T>
  requires std::is_trivially_copyable_v<T>
  void add(const T& value) { append(bytes, std::as_bytes(std::span(&value, 1))); }
  void add_bytes(Bytes values) {
    add(uint64_t{values.size()});
    append(bytes, values);
  }
  void add_text(std::string_view text) { add_bytes(bytes_of(text)); }

  Buffer bytes;
};

// Reads what a Packer wrote, in the same order. Throws Damage with `complaint` if bytes are
// missing.
class Unpacker {
 public:
  Unpacker(Bytes bytes, const char* complaint) : rest_(bytes), complaint_(complaint) {}

  bool empty() const { return rest_.empty(); }
  template <class T>
  T take() {
    return load<T>(next(sizeof(T)).data());
  }
  Bytes take_bytes() { return next(take<uint64_t>()); }
  std::string take_text() { return std::string(text_of(take_bytes())); }

  // Fills `values` exactly.
  void take_into(std::span<std::byte> values) {
    const Bytes bytes = take_bytes();
    if (bytes.size() != values.size()) throw Damage("{}", complaint_);
    copy_bytes(bytes, values.data());
  }

 private:
  Bytes next(uint64_t count) {
    if (count > rest_.size()) throw Damage("{}", complaint_);
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  Bytes rest_;
  const char* complaint_;
};

}  // namespace trainback
