// Views of memory as bytes. Everything stored is little-endian, as are the supported machines.
#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace trainback {

static_assert(std::endian::native == std::endian::little);

using Bytes = std::span<const std::byte>;
using Buffer = std::vector<std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Reads a number at any alignment.
template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// std::ranges::copy goes byte by byte in some versions of libstdc++.
inline void copy_bytes(Bytes from, std::byte* to) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

inline void append(Buffer& buffer, Bytes bytes) {
  const size_t start = buffer.size();
  buffer.resize(start + bytes.size());
  copy_bytes(bytes, buffer.data() + start);
}

template <class T>
requires std::is_arithmetic_v<T>
void append(Buffer& buffer, T value) { append(buffer, std::as_bytes(std::span(&value, 1))); }

}  // namespace trainback
