// The kernels on one number at a time: the definition that the vector code is held to.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "engine/kernels/backends.h"
#include "engine/kernels/lookahead.h"
#include "engine/kernels/philox.h"
#include "engine/kernels/software_fma.h"

#define TRAINBACK_INLINE inline __attribute__((always_inline))

namespace trainback {
namespace {

constexpr Isa kIsa = Isa::kScalar;

using Float = float;
using Word = uint32_t;

Float splat(float x) { return x; }
Word splat_word(uint32_t x) { return x; }
Float fma(Float a, Float b, Float c) { return software_fma(a, b, c); }
Float square_root(Float x) { return std::sqrt(x); }
Float select(bool condition, Float yes, Float no) { return condition ? yes : no; }
bool either(bool a, bool b) { return a || b; }
bool is_nan(Float x) { return std::isnan(x); }
bool below(Word x, uint32_t threshold) { return x < threshold; }
Word to_bits(Float x) { return std::bit_cast<Word>(x); }
Float from_bits(Word x) { return std::bit_cast<Float>(x); }

template <int Bits>
Word shift_left(Word x) {
  return x << Bits;
}

template <int Bits>
Word shift_right(Word x) {
  return x >> Bits;
}

// A position in any of a kernel's arrays.
struct Position {
  int64_t i;

  template <class T>
  T load(const T* array) const {
    return array[i];
  }
  Float load_bytes(const uint8_t* array) const { return array[i]; }
  void store(float* array, Float value) const { array[i] = value; }
};

template <class Body>
void for_each(int64_t n, const Body& body) {
  for (int64_t i = 0; i < n; ++i) body(Position{i});
}

// Element i goes to lane i mod kSumLanes. Then the upper half of the lanes joins the lower, until
// one is left.
template <class Step, class Join>
float fold(int64_t n, float start, const Step& step, const Join& join) {
  std::array<float, kSumLanes> lanes{};
  lanes.fill(start);
  for (int64_t i = 0; i < n; ++i) lanes[i % kSumLanes] = step(lanes[i % kSumLanes], Position{i});
  for (int half = kSumLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) lanes[lane] = join(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

// One row of a product. Several columns go side by side only so that their chains overlap in time.
template <bool HasFma>
TRAINBACK_INLINE void multiply_row(const Matrix& a, const Product& p, float* c) {
  constexpr int64_t kColumns = 8;
  for (int64_t left = 0; left < p.n; left += kColumns) {
    std::array<const float*, kColumns> b{};
    for (int64_t j = 0; j < kColumns; ++j) b[j] = p.b.from(0, std::min(left + j, p.n - 1)).data;
    for (int64_t start = 0; start < p.k; start += kChainLength) {
      std::array<float, kColumns> chain{};
      for (int64_t k = start; k < std::min(p.k, start + kChainLength); ++k) {
        const float factor = a(0, k);
#pragma GCC unroll 8
        for (int64_t j = 0; j < kColumns; ++j) {
          const float other = b[j][k * p.b.rows.stride];
          chain[j] =
              HasFma ? __builtin_fmaf(factor, other, chain[j]) : fma(factor, other, chain[j]);
        }
      }
#pragma GCC unroll 8
      for (int64_t j = 0; j < kColumns; ++j) {
        if (left + j < p.n) c[left + j] = start == 0 ? chain[j] : c[left + j] + chain[j];
      }
    }
  }
}

template <bool HasFma>
TRAINBACK_INLINE void multiply(const Product& p) {
  for (int64_t i = 0; i < p.m; ++i) {
    float* c = p.c + i * p.c_stride;
    multiply_row<HasFma>(p.a.from(i, 0), p, c);
    for (int64_t j = 0; p.bias != nullptr && j < p.n; ++j) c[j] += p.bias[j];
  }
  const float one = 1;
  if (p.column_sums != nullptr) multiply_row<HasFma>({&one, {0}, {0}}, p, p.column_sums);
}

#if defined(__x86_64__)
__attribute__((target("fma"))) void multiply_with_fma(const Product& p) { multiply<true>(p); }
void multiply_without_fma(const Product& p) { multiply<false>(p); }

void matmul(const Product& p, PackedBlock& /*packed*/) {
  (__builtin_cpu_supports("fma") ? multiply_with_fma : multiply_without_fma)(p);
}
#else
void matmul(const Product& p, PackedBlock& /*packed*/) { multiply<true>(p); }
#endif

void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

void philox_blocks(uint64_t key, uint64_t substream, uint64_t first_block, int64_t blocks,
                   uint32_t* words) {
  for (int64_t i = 0; i < blocks; ++i) {
    std::ranges::copy(philox(key, substream, first_block + i), words + 4 * i);
  }
}

#include "engine/kernels/table-inl.h"

}  // namespace

const Kernels& reference_kernels() { return kTable; }

}  // namespace trainback

#undef TRAINBACK_INLINE
