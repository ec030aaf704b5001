// A named stream of random numbers with an explicit counter. The counter counts 32-bit words, and
// each value takes a fixed number of them, so any value can be reached without those before it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/kernels/philox.h"
#include "snapshot/state/state.h"

namespace trainback {

class Stream {
 public:
  // Streams that differ in the seed or in the name are independent.
  Stream(uint64_t seed, std::string_view name);

  // The stream behind TensorFlow's stateless ops on the CPU: uniform() gives the bits of
  // tf.random.stateless_uniform for float32.
  static Stream stateless(int64_t seed0, int64_t seed1);

  // An independent stream under the same key, at counter 0.
  Stream substream(uint64_t number) const { return {key_, number}; }

  uint64_t key() const { return key_; }
  uint64_t substream_number() const { return substream_; }
  uint64_t counter() const { return counter_; }
  void set_counter(uint64_t counter) { counter_ = counter; }
  void skip(uint64_t words);  // Throws if the counter would pass 2^64.

  // Each takes one word.
  uint32_t word();
  float uniform();  // In [0, 1), a multiple of 2^-23.
  float normal();
  float truncated_normal();  // A standard normal, given that it is from -2 to 2.
  bool bernoulli(double probability) { return word() < bernoulli_threshold(probability); }

  uint64_t below(uint64_t bound);                   // In [0, bound). Takes two words.
  std::vector<int64_t> permutation(int64_t count);  // Takes two words for each element but one.

  // A word below this is a success. 2^32 for a probability of 1.
  static uint64_t bernoulli_threshold(double probability);

  // As one entry: key, substream and counter.
  void save(State& state, const std::string& path) const;
  void restore(const State& state, const std::string& path);

  // Folds the stream's position into a hash of several.
  uint64_t mixed_into(uint64_t hash) const;

 private:
  Stream(uint64_t key, uint64_t substream) : key_(key), substream_(substream) {}

  static constexpr uint64_t kNoBlock = ~uint64_t{0};

  uint64_t key_;
  uint64_t substream_ = 0;
  uint64_t counter_ = 0;
  uint64_t cached_block_ = kNoBlock;
  PhiloxBlock cached_{};
};

}  // namespace trainback
