#pragma once

#include <bit>
#include <cstdint>

namespace trainback {

// The bits of a fused multiply-add, for a processor that has none, and many times faster than the C
// library's. The product is exact in double precision. Rounding the sum twice, to double and then
// to float, can go wrong only if the first lands halfway between two floats.
inline float software_fma(float a, float b, float c) {
  constexpr uint64_t kDroppedBits = (uint64_t{1} << 29) - 1;
  constexpr uint64_t kHalfway = uint64_t{1} << 28;
  constexpr uint64_t kSmallestNormal = std::bit_cast<uint64_t>(0x1p-126);
  const double sum = static_cast<double>(a) * b + c;
  const auto bits = std::bit_cast<uint64_t>(sum);
  const bool subnormal = (bits << 1) - 1 < (kSmallestNormal << 1) - 1;  // Halfway is elsewhere.
  if ((bits & kDroppedBits) == kHalfway || subnormal) [[unlikely]]
    return __builtin_fmaf(a, b, c);
  return static_cast<float>(sum);
}

}  // namespace trainback
