// The CPU's kernels as device functions. A group of threads stands in for a vector: each thread is
// one lane. launch.h starts them in the shapes that for_each() and fold() expect.
//
// A lane may read only what it wrote itself, or what an earlier launch did.
#pragma once

#include "engine/cuda/launch.h"

#define TRAINBACK_INLINE __device__ __forceinline__
#define TRAINBACK_KERNEL __device__ __forceinline__

namespace trainback::cuda::lanes {

using Float = float;
using Word = uint32_t;

TRAINBACK_INLINE Float splat(float x) { return x; }
TRAINBACK_INLINE Word splat_word(uint32_t x) { return x; }
TRAINBACK_INLINE Float fma(Float a, Float b, Float c) { return __fmaf_rn(a, b, c); }
TRAINBACK_INLINE Float square_root(Float x) { return __fsqrt_rn(x); }
TRAINBACK_INLINE Float select(bool condition, Float yes, Float no) { return condition ? yes : no; }
TRAINBACK_INLINE bool either(bool a, bool b) { return a || b; }
TRAINBACK_INLINE bool below(Word x, uint32_t threshold) { return x < threshold; }
TRAINBACK_INLINE Word to_bits(Float x) { return __float_as_uint(x); }
TRAINBACK_INLINE Float from_bits(Word x) { return __uint_as_float(x); }
TRAINBACK_INLINE bool is_nan(Float x) { return (to_bits(x) & 0x7FFFFFFFU) > 0x7F800000U; }

template <int Bits>
TRAINBACK_INLINE Word shift_left(Word x) {
  return x << Bits;
}

template <int Bits>
TRAINBACK_INLINE Word shift_right(Word x) {
  return x >> Bits;
}

// A position in any of a kernel's arrays.
struct Position {
  int64_t i;

  template <class T>
  TRAINBACK_INLINE T load(const T* array) const {
    return array[i];
  }
  TRAINBACK_INLINE Float load_bytes(const uint8_t* array) const { return array[i]; }
  TRAINBACK_INLINE void store(float* array, Float value) const { array[i] = value; }
};

TRAINBACK_INLINE int64_t lane() { return int64_t{blockIdx.y} * blockDim.x + threadIdx.x; }

template <class Body>
TRAINBACK_INLINE void for_each(int64_t n, const Body& body) {
  for (int64_t i = lane(); i < n; i += int64_t{gridDim.y} * blockDim.x) body(Position{i});
}

// Element i goes to lane i mod kSumLanes. Then the upper half of the lanes joins the lower, until
// one is left, and all get its value. The lanes are one half of a warp.
template <class Step, class Join>
TRAINBACK_INLINE float fold(int64_t n, float start, const Step& step, const Join& join) {
  static_assert(kSumLanes == 16);
  const unsigned members = threadIdx.y % 2 == 0 ? 0x0000FFFFU : 0xFFFF0000U;
  float running = start;
  for (int64_t i = threadIdx.x; i < n; i += kSumLanes) running = step(running, Position{i});
  for (int half = kSumLanes / 2; half > 0; half /= 2)
    running = join(running, __shfl_down_sync(members, running, half, kSumLanes));
  return __shfl_sync(members, running, 0, kSumLanes);
}

// Each uses those before it.
// clang-format off
#include "engine/kernels/functions-inl.h"
#include "engine/kernels/elementwise-inl.h"
#include "engine/kernels/rows-inl.h"
#include "engine/kernels/channels-inl.h"
#include "engine/kernels/updates-inl.h"
// clang-format on

TRAINBACK_INLINE void fill(float* to, float value, int64_t n) {
  for_each(n, [&](Position at) { at.store(to, value); });
}

TRAINBACK_INLINE void copy(const float* from, float* to, int64_t n) {
  for_each(n, [&](Position at) { at.store(to, at.load(from)); });
}

// Of parts of n values each, in order.
TRAINBACK_INLINE float sum_of_parts(Position at, const float* parts, int64_t count, int64_t n) {
  float total = at.load(parts);
  for (int64_t part = 1; part < count; ++part) total = total + at.load(parts + part * n);
  return total;
}

}  // namespace trainback::cuda::lanes
