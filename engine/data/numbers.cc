#include "engine/data/numbers.h"

#include <array>

namespace trainback {

DType number_dtype(const Settings& settings, std::string_view key) {
  constexpr auto kTypes =
      std::apply([]<class... T>(T...) { return std::array{dtype_of<T>()...}; }, NumberTypes());
  std::vector<std::string_view> names;
  names.reserve(kTypes.size());
  for (const DType dtype : kTypes) names.push_back(name_of(dtype));
  return kTypes[settings.choice(key, names)];
}

void convert_to_float(const Kernels& kernels, Field& field, float divisor) {
  field.require_numbers();
  const DType dtype = field.dtype;
  const std::byte* from = field.bytes.data();
  const std::span<float> to = field.rewrite<float>(field.count());
  const auto count = static_cast<int64_t>(to.size());
  if (dtype == DType::kUInt8) {
    kernels.divide_bytes(reinterpret_cast<const uint8_t*>(from), divisor, to.data(), count);
    return;
  }
  with_number_type(dtype, [&]<class T>(T) {
    for (size_t i = 0; i < to.size(); ++i)
      to[i] = static_cast<float>(load<T>(from + i * sizeof(T)));
  });
  if (divisor != 1) kernels.divide(to.data(), divisor, to.data(), count);
}

}  // namespace trainback
