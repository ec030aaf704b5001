#include "engine/rng/stream.h"

#include <array>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "engine/kernels/double_math.h"

namespace trainback {
namespace {

constexpr double kWordRange = 0x1p32;
constexpr double kNormalBelowMinusTwo = 0.022750131948179207;

uint64_t key_of(uint64_t seed, std::string_view name) {
  Buffer bytes;
  append(bytes, seed);
  append(bytes, bytes_of(name));
  return hash64(bytes);
}

double open_unit(uint32_t word) { return (word + 0.5) / kWordRange; }

}  // namespace

Stream::Stream(uint64_t seed, std::string_view name) : key_(key_of(seed, name)) {}

Stream Stream::stateless(int64_t seed0, int64_t seed1) {
  constexpr uint64_t kScrambleKey = join_words(0x3ec8f720, 0x02461e29);
  const PhiloxBlock mixed = philox(kScrambleKey, seed1, seed0);
  return {join_words(mixed[0], mixed[1]), join_words(mixed[2], mixed[3])};
}

void Stream::skip(uint64_t words) {
  if (counter_ + words < counter_) throw Error("a random stream has only 2^64 words");
  counter_ += words;
}

uint32_t Stream::word() {
  const uint64_t position = counter_;
  skip(1);
  if (position / 4 != cached_block_) {
    cached_block_ = position / 4;
    cached_ = philox(key_, substream_, cached_block_);
  }
  return cached_[position % 4];
}

float Stream::uniform() { return std::bit_cast<float>(0x3F800000U | (word() & 0x7FFFFFU)) - 1.0F; }

float Stream::normal() { return static_cast<float>(normal_quantile(open_unit(word()))); }

float Stream::truncated_normal() {
  const double share = open_unit(word()) * (1 - 2 * kNormalBelowMinusTwo);
  return static_cast<float>(normal_quantile(kNormalBelowMinusTwo + share));
}

uint64_t Stream::bernoulli_threshold(double probability) {
  if (!(probability >= 0 && probability <= 1)) {
    throw Error("a probability must be from 0 to 1, got {}", probability);
  }
  return static_cast<uint64_t>(probability * kWordRange);
}

uint64_t Stream::below(uint64_t bound) {
  const uint32_t low = word();
  const uint32_t high = word();
  return static_cast<uint64_t>(static_cast<__uint128_t>(join_words(low, high)) * bound >> 64);
}

std::vector<int64_t> Stream::permutation(int64_t count) {
  if (count < 0) throw Error("a permutation cannot have {} elements", count);
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t left = count; left > 1; --left) std::swap(order[left - 1], order[below(left)]);
  return order;
}

void Stream::save(State& state, const std::string& path) const {
  state.put<uint64_t>(path, {key_, substream_, counter_});
}

void Stream::restore(const State& state, const std::string& path) {
  std::array<uint64_t, 3> words{};
  state.read_into<uint64_t>(path, words, {3});
  *this = Stream(words[0], words[1]);
  counter_ = words[2];
}

uint64_t Stream::mixed_into(uint64_t hash) const {
  const std::array<uint64_t, 4> words{hash, key_, substream_, counter_};
  return hash64(std::as_bytes(std::span(words)));
}

}  // namespace trainback
