// The kernels on Highway vectors. Highway includes this file once for each instruction set; only
// those with a fused multiply-add are used.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <new>
#include <utility>

#include "engine/kernels/backends.h"
#include "engine/kernels/lookahead.h"
#include "engine/kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/simd.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON

#define TRAINBACK_INLINE HWY_INLINE
#define TRAINBACK_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace trainback::HWY_NAMESPACE {
namespace {

constexpr Isa kIsa = HWY_TARGET == HWY_AVX2   ? Isa::kAvx2
                     : HWY_TARGET == HWY_AVX3 ? Isa::kAvx512
                                              : Isa::kNeon;

#include "engine/kernels/simd_helpers-inl.h"
#include "engine/kernels/simd_matmul-inl.h"
#include "engine/kernels/simd_philox-inl.h"
#include "engine/kernels/simd_sparse-inl.h"
#include "engine/kernels/table-inl.h"

}  // namespace
}  // namespace trainback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#if HWY_ONCE
namespace trainback {

// Asking Highway what the processor has would be the only use of its shared library, which needs a
// newer libgcc than the wheel may.
const Kernels* simd_kernels(Isa isa) {
#if HWY_TARGETS & (HWY_AVX2 | HWY_AVX3)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#endif
#if HWY_TARGETS & HWY_AVX2
  if (isa == Isa::kAvx2 && has_avx2) return &N_AVX2::kTable;
#endif
#if HWY_TARGETS & HWY_AVX3
  if (isa == Isa::kAvx512 && has_avx2 && __builtin_cpu_supports("avx512f") &&
      __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
    return &N_AVX3::kTable;
#endif
#if HWY_TARGETS & HWY_NEON
  if (isa == Isa::kNeon) return &N_NEON::kTable;  // Every AArch64 processor has it.
#endif
  return nullptr;
}

}  // namespace trainback
#endif
