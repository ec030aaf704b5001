// Element types and shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace trainback {

// The values are stored: add at the end only.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kUInt32,
  kInt32,
  kUInt64,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

size_t size_of(DType dtype);
size_t scalar_size_of(DType dtype);     // A complex number is two scalars.
std::string_view name_of(DType dtype);  // As NumPy spells it.
std::optional<DType> dtype_named(std::string_view name);
std::optional<DType> dtype_from_code(unsigned code);

// The bit layout of a floating-point type, or of each half of a complex one.
struct FloatLayout {
  int bytes;
  int mantissa_bits;
};
std::optional<FloatLayout> float_layout(DType dtype);

template <class T>
consteval DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DType::kInt16 : DType::kUInt16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DType::kInt32 : DType::kUInt32;
  return std::is_signed_v<T> ? DType::kInt64 : DType::kUInt64;
}

using Shape = std::vector<int64_t>;

// Throws for a negative size, and for a count that could overflow once it is turned into bytes.
int64_t element_count(std::span<const int64_t> shape);

std::string describe(std::span<const int64_t> shape);               // [28, 28, 1]
std::string describe(DType dtype, std::span<const int64_t> shape);  // uint8[28, 28, 1]

}  // namespace trainback
