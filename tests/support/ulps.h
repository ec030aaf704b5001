// The error of the elementary functions, against the C library in double precision.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "engine/kernels/kernels.h"

namespace trainback::testing {

struct Elementary {
  const char* name;
  Function function;
  double (*exact)(double);
  double bound;  // In units of the last place, as docs/numerics.md states it.
};

inline constexpr std::array<Elementary, 4> kElementary{{
    {"exp", Function::kExp, [](double x) { return std::exp(x); }, 1.02},
    {"log", Function::kLog, [](double x) { return std::log(x); }, 0.86},
    {"tanh", Function::kTanh, [](double x) { return std::tanh(x); }, 1.34},
    {"erf", Function::kErf, [](double x) { return std::erf(x); }, 1.04},
}};

inline double ulps(float ours, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (ours == rounded) return 0.5;  // At most, and this is the common case.
  if (std::isnan(exact) || std::isnan(ours))
    return std::isnan(exact) == std::isnan(ours) ? 0 : INFINITY;
  if (std::isinf(rounded) || std::isinf(ours)) return INFINITY;
  return std::ldexp(std::abs(ours - exact), 23 - std::max(std::ilogb(exact), -126));
}

// Over every `stride`-th bit pattern of float.
inline double worst_ulps(const Kernels& kernels, const Elementary& elementary, uint64_t stride) {
  std::vector<float> x(4096);
  std::vector<float> y(x.size());
  double worst = 0;
  for (uint64_t bits = 0; bits <= UINT32_MAX;) {
    for (float& value : x) value = std::bit_cast<float>(static_cast<uint32_t>(bits += stride));
    kernels.apply(elementary.function, x.data(), y.data(), std::ssize(x));
    for (size_t i = 0; i < x.size(); ++i)
      worst = std::max(worst, ulps(y[i], elementary.exact(x[i])));
  }
  return worst;
}

}  // namespace trainback::testing
