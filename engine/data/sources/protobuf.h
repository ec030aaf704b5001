// Protobuf's wire format, without schemas: a message is a sequence of numbered values.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

namespace trainback::protobuf {

static_assert(std::endian::native == std::endian::little);

enum class Wire : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// After next(), take the value with the one method that suits wire(), or skip() it. A packed list
// is a reader of its own, whose values come with no next(). Throws Malformed.
class Reader {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  bool empty() const { return rest_.empty(); }
  uint32_t number() const { return key_ >> 3; }
  Wire wire() const { return static_cast<Wire>(key_ & 7); }

  bool next() {
    if (empty()) return false;
    key_ = static_cast<uint32_t>(varint());
    const bool is_reserved = number() >= 19000 && number() < 20000;
    if (number() == 0 || is_reserved) refuse("a field has an invalid number");
    if (wire() > Wire::kBytes && wire() != Wire::kFixed32) refuse("a field has an unknown type");
    return true;
  }

  bool next(uint32_t wanted) {
    for (; next(); skip()) {
      if (number() == wanted) return true;
    }
    return false;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    refuse("an integer is too long");
  }

  float float32() {
    float value = 0;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }

  std::string_view bytes() { return take(static_cast<uint32_t>(varint())); }

  void skip() {
    if (wire() == Wire::kVarint) {
      varint();
    } else if (wire() == Wire::kBytes) {
      bytes();
    } else {
      take(wire() == Wire::kFixed32 ? 4 : 8);
    }
  }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse(const char* reason) {
    throw Malformed(reason);
  }

  std::string_view take(size_t size) {
    if (size > rest_.size()) refuse("it ends within a value");
    const std::string_view taken(rest_.data(), size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
  uint32_t key_ = 0;
};

// To write a message, join its fields.

inline std::string varint(uint64_t value) {
  std::string text;
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  return text += static_cast<char>(value);
}

inline std::string key(uint32_t number, Wire wire) {
  return varint(number << 3 | static_cast<uint32_t>(wire));
}

inline std::string integer_field(uint32_t number, int64_t value) {
  return key(number, Wire::kVarint) + varint(value);
}

template <std::floating_point T>
std::string float_field(uint32_t number, T value) {
  return key(number, sizeof(T) == 4 ? Wire::kFixed32 : Wire::kFixed64)
      .append(reinterpret_cast<const char*>(&value), sizeof(T));
}

inline std::string bytes_field(uint32_t number, std::string_view value) {
  return (key(number, Wire::kBytes) + varint(value.size())).append(value);
}

}  // namespace trainback::protobuf
