#include "snapshot/state/dtype.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "base/error.h"

namespace trainback {
namespace {

struct Traits {
  std::string_view name;
  size_t size;
  std::optional<FloatLayout> layout;
};

constexpr std::array<Traits, 15> kTraits{{
    {"bool", 1},
    {"uint8", 1},
    {"int8", 1},
    {"uint16", 2},
    {"int16", 2},
    {"uint32", 4},
    {"int32", 4},
    {"uint64", 8},
    {"int64", 8},
    {"float16", 2, FloatLayout{2, 10}},
    {"bfloat16", 2, FloatLayout{2, 7}},
    {"float32", 4, FloatLayout{4, 23}},
    {"float64", 8, FloatLayout{8, 52}},
    {"complex64", 8, FloatLayout{4, 23}},
    {"complex128", 16, FloatLayout{8, 52}},
}};

constexpr int64_t kMaxElements = int64_t{1} << 48;

const Traits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

}  // namespace

size_t size_of(DType dtype) { return traits(dtype).size; }
std::string_view name_of(DType dtype) { return traits(dtype).name; }
std::optional<FloatLayout> float_layout(DType dtype) { return traits(dtype).layout; }

size_t scalar_size_of(DType dtype) {
  const auto layout = float_layout(dtype);
  return layout ? layout->bytes : size_of(dtype);
}

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t code = 0; code < kTraits.size(); ++code) {
    if (kTraits[code].name == name) return static_cast<DType>(code);
  }
  return std::nullopt;
}

std::optional<DType> dtype_from_code(unsigned code) {
  if (code >= kTraits.size()) return std::nullopt;
  return static_cast<DType>(code);
}

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > kMaxElements) {
      throw Error("the shape {} is negative or too large", describe(shape));
    }
  }
  return count;
}

std::string describe(std::span<const int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::string describe(DType dtype, std::span<const int64_t> shape) {
  return fmt::format("{}{}", name_of(dtype), describe(shape));
}

}  // namespace trainback
