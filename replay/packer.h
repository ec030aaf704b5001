// Values one after the other in a buffer. A text or a run of bytes follows its 64-bit length.
#pragma once

#include <cstdint>
#include <string>

#include "snapshot/bytes.h"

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

// Takes them out in the same order. Throws Damage with `complaint` where they are not there.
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
  void take_into(std::span<std::byte> values);

 private:
  Bytes next(uint64_t count);

  Bytes rest_;
  const char* complaint_;
};

}  // namespace trainback
