// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits as a pure function of a
// 64-bit key and a 128-bit counter.
#pragma once

#include <array>
#include <cstdint>

namespace trainback {

inline constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85;
inline constexpr int kPhiloxRounds = 10;

using PhiloxBlock = std::array<uint32_t, 4>;

constexpr uint32_t low_word(uint64_t value) { return static_cast<uint32_t>(value); }
constexpr uint32_t high_word(uint64_t value) { return static_cast<uint32_t>(value >> 32); }
constexpr uint64_t join_words(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

// `block` is the low half of the counter, and `substream` the high half.
constexpr PhiloxBlock philox(uint64_t key, uint64_t substream, uint64_t block) {
  PhiloxBlock c{low_word(block), high_word(block), low_word(substream), high_word(substream)};
  uint32_t key0 = low_word(key);
  uint32_t key1 = high_word(key);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t p = uint64_t{kPhiloxMultiplier0} * c[0];
    const uint64_t q = uint64_t{kPhiloxMultiplier1} * c[2];
    c = {high_word(q) ^ c[1] ^ key0, low_word(q), high_word(p) ^ c[3] ^ key1, low_word(p)};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return c;
}

}  // namespace trainback
