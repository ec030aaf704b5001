// XXH3-64 of one whole piece of weights, by one block, so that the journal can have the hash while
// the weights stay on the GPU.
//
// XXH3 has 8 accumulators. Each stretch of 1,024 bytes adds to them, and then scrambles them. The
// additions commute, so a thread works out one stretch's share of one accumulator.
#pragma once

#include "engine/cuda/hash_keys.h"
#include "engine/cuda/launch.h"

namespace trainback::cuda {

inline constexpr int kStretches = kPieceFloats * sizeof(float) / 1024;

__device__ __forceinline__ uint64_t word_at(const float* values, int word) {
  return uint64_t{__float_as_uint(values[2 * word + 1])} << 32 | __float_as_uint(values[2 * word]);
}

// All threads of the block call this, and thread 0 gets the hash.
__device__ __forceinline__ uint64_t hash_piece(const HashKeys& keys, const float* piece,
                                               int thread) {
  static_assert(8 * kStretches <= kBlockThreads);
  __shared__ SharedArray<uint64_t, 8 * kStretches> shares;
  __shared__ SharedArray<uint64_t, 8> accumulators;
  const int lane = thread % 8;
  if (const int stretch = thread / 8; stretch < kStretches) {
    uint64_t share = 0;
    for (int stripe = 0; stripe < 16; ++stripe) {
      const bool last = stretch == kStretches - 1 && stripe == 15;
      const int first_word = 8 * (16 * stretch + stripe);
      const uint64_t keyed = word_at(piece, first_word + lane) ^
                             (last ? keys.last_stripe[lane] : keys.stripes[stripe + lane]);
      share += word_at(piece, first_word + (lane ^ 1)) + (keyed & 0xFFFFFFFFU) * (keyed >> 32);
    }
    shares[thread] = share;
  }
  __syncthreads();
  if (thread < 8) {
    uint64_t sum = keys.start[lane] + shares[lane];
    for (int stretch = 1; stretch < kStretches; ++stretch) {
      sum = (sum ^ sum >> 47 ^ keys.stripes[16 + lane]) * keys.scramble_factor;
      sum += shares[8 * stretch + lane];
    }
    accumulators[lane] = sum ^ keys.merge[lane];
  }
  __syncthreads();
  if (thread != 0) return 0;
  uint64_t hash = kPieceFloats * sizeof(float) * keys.length_factor;
  for (int pair = 0; pair < 8; pair += 2) {
    const uint64_t a = accumulators[pair];
    const uint64_t b = accumulators[pair + 1];
    hash += a * b ^ __umul64hi(a, b);
  }
  hash = (hash ^ hash >> 37) * 0x165667919E3779F9U;
  return hash ^ hash >> 32;
}

}  // namespace trainback::cuda
