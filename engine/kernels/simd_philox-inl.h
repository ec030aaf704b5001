// Philox with one block in each lane.

struct WideProduct {
  Word low;
  Word high;
};

TRAINBACK_INLINE WideProduct multiply_wide(Word x, uint32_t multiplier) {
  const hn::Repartition<uint64_t, Words> pairs;
  const Word odd_inputs = hn::BitCast(Words(), hn::ShiftRight<32>(hn::BitCast(pairs, x)));
  const auto even = hn::MulEven(x, splat_word(multiplier));
  const auto odd = hn::MulEven(odd_inputs, splat_word(multiplier));
  return {hn::OddEven(hn::BitCast(Words(), hn::ShiftLeft<32>(odd)), hn::BitCast(Words(), even)),
          hn::OddEven(hn::BitCast(Words(), odd), hn::BitCast(Words(), hn::ShiftRight<32>(even)))};
}

inline void philox_blocks(uint64_t key, uint64_t substream, uint64_t first_block, int64_t blocks,
                          uint32_t* words) {
  int64_t i = 0;
  for (; i + kLanes <= blocks; i += kLanes) {
    const uint64_t block = first_block + i;
    Word c0 = splat_word(low_word(block)) + hn::Iota(Words(), 0);
    const auto carried = c0 < splat_word(low_word(block));
    Word c1 = splat_word(high_word(block)) + hn::IfThenElseZero(carried, splat_word(1));
    Word c2 = splat_word(low_word(substream));
    Word c3 = splat_word(high_word(substream));
    TRAINBACK_UNROLL for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
      const WideProduct p = multiply_wide(c0, kPhiloxMultiplier0);
      const WideProduct q = multiply_wide(c2, kPhiloxMultiplier1);
      c0 = q.high ^ c1 ^ splat_word(low_word(key) + round * kPhiloxKeyStep0);
      c1 = q.low;
      c2 = p.high ^ c3 ^ splat_word(high_word(key) + round * kPhiloxKeyStep1);
      c3 = p.low;
    }
    hn::StoreInterleaved4(c0, c1, c2, c3, Words(), words + 4 * i);
  }
  reference_kernels().philox(key, substream, first_block + i, blocks - i, words + 4 * i);
}
