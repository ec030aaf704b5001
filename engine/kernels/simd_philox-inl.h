// Philox with one block in each lane.

struct WideProduct {
  Word low;
  Word high;
};

TRAINBACK_INLINE WideProduct multiply_wide(Word x, uint32_t multiplier) {
  const Word odd_inputs = hn::DupOdd(x);
  const Word even = hn::BitCast(Words(), hn::MulEven(x, splat_word(multiplier)));
  const Word odd = hn::BitCast(Words(), hn::MulEven(odd_inputs, splat_word(multiplier)));
  return {hn::OddEven(hn::DupEven(odd), even), hn::OddEven(odd, hn::DupOdd(even))};
}

// Several vectors at once, since one alone waits on its multiplications.
template <int Vectors>
TRAINBACK_INLINE void philox_vectors(uint64_t key, uint64_t substream, uint64_t first_block,
                                     Word lane, uint32_t* words) {
  Word c[Vectors][4];
  TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) {
    const uint64_t block = first_block + v * kLanes;
    c[v][0] = splat_word(low_word(block)) + lane;
    c[v][1] = splat_word(high_word(block)) + hn::IfThenElseZero(c[v][0] < lane, splat_word(1));
    c[v][2] = splat_word(low_word(substream));
    c[v][3] = splat_word(high_word(substream));
  }
  for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
    TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) {
      const WideProduct p = multiply_wide(c[v][0], kPhiloxMultiplier0);
      const WideProduct q = multiply_wide(c[v][2], kPhiloxMultiplier1);
      c[v][0] = q.high ^ c[v][1] ^ splat_word(low_word(key) + round * kPhiloxKeyStep0);
      c[v][1] = q.low;
      c[v][2] = p.high ^ c[v][3] ^ splat_word(high_word(key) + round * kPhiloxKeyStep1);
      c[v][3] = p.low;
    }
  }
  TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) {
    hn::StoreInterleaved4(c[v][0], c[v][1], c[v][2], c[v][3], Words(), words + 4 * v * kLanes);
  }
}

inline void philox_blocks(uint64_t key, uint64_t substream, uint64_t first_block, int64_t blocks,
                          uint32_t* words) {
  constexpr int kVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
  constexpr int64_t kBlocks = int64_t{kVectors} * kLanes;
  const Word lane = hn::Iota(Words(), 0);
  int64_t i = 0;
  for (; i + kBlocks <= blocks; i += kBlocks) {
    philox_vectors<kVectors>(key, substream, first_block + i, lane, words + 4 * i);
  }
  reference_kernels().philox(key, substream, first_block + i, blocks - i, words + 4 * i);
}
