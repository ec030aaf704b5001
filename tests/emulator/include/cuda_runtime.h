// The part of CUDA's language that engine/cuda uses, so that its kernels compile for the host.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <utility>

#include "engine/kernels/software_fma.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/shared_array.h"

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (::trainback::emulator::position.thread)
#define blockIdx (::trainback::emulator::position.block)
#define blockDim (::trainback::emulator::position.block_size)
#define gridDim (::trainback::emulator::position.grid_size)

using dim3 = trainback::emulator::Triple;
using trainback::emulator::SharedArray;

inline void __syncthreads(int line = __builtin_LINE()) { trainback::emulator::barrier(line); }

inline float __shfl_sync(unsigned members, float value, int lane, int width,
                         int line = __builtin_LINE()) {
  const int own = trainback::emulator::position.number % 32;
  return trainback::emulator::shuffle(members, value, own / width * width + lane % width, line);
}

inline float __shfl_down_sync(unsigned members, float value, unsigned delta, int width,
                              int line = __builtin_LINE()) {
  const int own = trainback::emulator::position.number % 32;
  const int other = own + static_cast<int>(delta);
  return trainback::emulator::shuffle(members, value, other / width == own / width ? other : own,
                                      line);
}

inline float __fmaf_rn(float a, float b, float c) {
#ifdef __FP_FAST_FMAF
  return __builtin_fmaf(a, b, c);
#else
  return trainback::software_fma(a, b, c);
#endif
}

inline float __fsqrt_rn(float x) { return std::sqrt(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return static_cast<__uint128_t>(a) * b >> 64; }

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** addresses,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096);
  trainback::emulator::Launch launch{grid, block};
  const auto bind = [&](Parameters... values) {
    (launch.show(values), ...);
    launch.thread = [=] { kernel(values...); };
  };
  [&]<size_t... I>(std::index_sequence<I...>) { bind(*static_cast<Parameters*>(addresses[I])...); }
  (std::index_sequence_for<Parameters...>());
  return trainback::emulator::enqueue(std::move(launch), stream);
}
