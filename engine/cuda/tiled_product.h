// Matrix products through shared memory. A block of 16 x 16 threads makes one square tile of the
// result, and each thread Span x Span elements of it, over all of k in the order of
// docs/numerics.md.
#pragma once

#include "engine/cuda/launch.h"

namespace trainback::cuda {

inline constexpr int kTileThreads = 16;  // Along each side.
inline constexpr int kTileDepth = 16;    // Values of k in shared memory at a time.
static_assert(kTileThreads * kTileThreads == kBlockThreads && kChainLength % kTileDepth == 0);

// One operand's way into shared memory, where it lies as [k, line]. A line is a row of a or a
// column of b.
template <int Span>
class TileFeed {
 public:
  static constexpr int kLines = Span * kTileThreads;
  static constexpr int kPitch = kLines + 4;  // Spreads a column over the banks, and stays aligned.
  using Tile = SharedArray<float, kTileDepth * kPitch>;

  // Lines past the last one are ones, and values past the end of k are `padding`.
  __device__ __forceinline__ TileFeed(const Matrix& lines, int64_t first, int64_t count, int64_t k,
                                      float padding)
      : data_(lines.data),
        depths_(lines.columns),
        k_(k),
        padding_(padding),
        lines_adjacent_(count > 1 && lines.rows[1] - lines.rows[0] == 1) {
#pragma unroll
    for (int i = 0; i < Span; ++i)
      starts_[i] = first + line(i) < count ? lines.rows[first + line(i)] : kOnes;
  }

  __device__ __forceinline__ void fetch(int64_t first_k) {
#pragma unroll
    for (int i = 0; i < Span; ++i) {
      const int64_t k = first_k + depth(i);
      values_[i] = k >= k_ ? padding_ : starts_[i] == kOnes ? 1.0F : data_[starts_[i] + depths_[k]];
    }
  }

  __device__ __forceinline__ void store(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < Span; ++i) tile[depth(i) * kPitch + line(i)] = values_[i];
  }

 private:
  static constexpr int64_t kOnes = -1;

  // Neighbouring threads read neighbouring addresses.
  static __device__ __forceinline__ int element(int i) {
    return static_cast<int>(threadIdx.y * kTileThreads + threadIdx.x) + i * kBlockThreads;
  }
  __device__ __forceinline__ int line(int i) const {
    return lines_adjacent_ ? element(i) % kLines : element(i) / kTileDepth;
  }
  __device__ __forceinline__ int depth(int i) const {
    return lines_adjacent_ ? element(i) / kLines : element(i) % kTileDepth;
  }

  const float* data_;
  Axis depths_;
  int64_t k_;
  float padding_;
  bool lines_adjacent_;
  int64_t starts_[Span];
  float values_[Span];
};

// The column sums are one more row of the result, from a row of ones.
constexpr int64_t result_rows(const Product& p) { return p.column_sums != nullptr ? p.m + 1 : p.m; }

// One thread's elements of the result. Adding -0 changes no value, not even a zero's sign.
template <int Span>
class TileSums {
 public:
  __device__ __forceinline__ TileSums() {
#pragma unroll
    for (int i = 0; i < Span * Span; ++i) {
      chain_[i] = 0.0F;
      group_[i] = -0.0F;
    }
  }

  template <class Tile>
  __device__ __forceinline__ void extend_chains(Tile& a_tile, Tile& b_tile) {
#pragma unroll
    for (int depth = 0; depth < kTileDepth; ++depth) {
      float a[Span];
      float b[Span];
#pragma unroll
      for (int i = 0; i < Span; ++i) {
        a[i] = a_tile[depth * TileFeed<Span>::kPitch + threadIdx.y * Span + i];
        b[i] = b_tile[depth * TileFeed<Span>::kPitch + threadIdx.x * Span + i];
      }
#pragma unroll
      for (int i = 0; i < Span * Span; ++i)
        chain_[i] = __fmaf_rn(a[i / Span], b[i % Span], chain_[i]);
    }
  }

  __device__ __forceinline__ void end_chains() {
#pragma unroll
    for (int i = 0; i < Span * Span; ++i) {
      group_[i] = group_[i] + chain_[i];
      chain_[i] = 0.0F;
    }
  }

  // The sum of the earlier groups waits in the result.
  __device__ __forceinline__ void end_group(const Product& p, int64_t top, int64_t left, bool first,
                                            bool last) {
#pragma unroll
    for (int i = 0; i < Span * Span; ++i) {
      const int64_t row = top + threadIdx.y * Span + i / Span;
      const int64_t column = left + threadIdx.x * Span + i % Span;
      if (row < result_rows(p) && column < p.n) {
        float* c = (row < p.m ? p.c + row * p.c_stride : p.column_sums) + column;
        const float total = first ? group_[i] : *c + group_[i];
        *c = last && row < p.m && p.bias != nullptr ? total + p.bias[column] : total;
      }
      group_[i] = -0.0F;
    }
  }

 private:
  float chain_[Span * Span];
  float group_[Span * Span];
};

template <int Span, class Products>
__global__ void __launch_bounds__(kBlockThreads, 2)
    multiply_tiles(Products products, unsigned row_tiles, unsigned column_tiles) {
  using Feed = TileFeed<Span>;
  __shared__ __align__(16) typename Feed::Tile a_tile;
  __shared__ __align__(16) typename Feed::Tile b_tile;
  const Product p = products(blockIdx.x / column_tiles / row_tiles);
  const int64_t top = int64_t{blockIdx.x / column_tiles % row_tiles} * Feed::kLines;
  const int64_t left = int64_t{blockIdx.x % column_tiles} * Feed::kLines;
  if (top >= result_rows(p) || left >= p.n) return;  // The whole block does.

  // Past the end of k, each product is -0.
  Feed a(p.a, top, p.m, p.k, -0.0F);
  Feed b(p.b.transposed(), left, p.n, p.k, 0.0F);
  a.fetch(0);
  b.fetch(0);
  TileSums<Span> sums;
  for (int64_t end = kTileDepth;; end += kTileDepth) {
    const bool last = end >= p.k;
    a.store(a_tile);
    b.store(b_tile);
    __syncthreads();
    a.fetch(end);  // Early, so that the loads and the arithmetic overlap.
    b.fetch(end);
    sums.extend_chains(a_tile, b_tile);
    if (last || end % kChainLength == 0) sums.end_chains();
    if (last || end % kGroupLength == 0) sums.end_group(p, top, left, end <= kGroupLength, last);
    if (last) return;
    __syncthreads();
  }
}

// Works out products(0) to products(count - 1), none of which is larger than rows x columns.
template <int Span, class Products>
void multiply(const Gpu& gpu, const Products& products, int64_t count, int64_t rows,
              int64_t columns) {
  const int64_t row_tiles = divide_up(rows, TileFeed<Span>::kLines);
  const int64_t column_tiles = divide_up(columns, TileFeed<Span>::kLines);
  launch(gpu, multiply_tiles<Span, Products>, dim3(grid_size(count * row_tiles * column_tiles)),
         dim3(kTileThreads, kTileThreads), products, row_tiles, column_tiles);
}

}  // namespace trainback::cuda
