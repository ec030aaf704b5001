// What the cases of the kernels and of the operators are written with.
#pragma once

#include <array>
#include <bit>
#include <deque>
#include <limits>

#include "engine/kernels/float_mode.h"
#include "engine/rng/stream.h"
#include "engine/selftest/selftest.h"
#include "snapshot/state/digest.h"

namespace trainback::selftest {

inline constexpr std::array<int64_t, 13> kLengths{1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 100, 259};

// Hands out arrays of exactly the size asked for, and hashes them all once the kernels have run.
// Ask for one array a statement: compilers evaluate a call's arguments in different orders.
class Bench {
 public:
  explicit Bench(const ComputeOptions& options) : compute(options), kernels(compute.kernels()) {}

  float* zeros(int64_t n) { return arrays_.emplace_back(n).data(); }

  float* normal(int64_t n, float scale = 1) {
    for (float& x : arrays_.emplace_back(n)) x = random.normal() * scale;
    return arrays_.back().data();
  }

  float* unit(int64_t n) {
    for (float& x : arrays_.emplace_back(n)) x = random.uniform();
    return arrays_.back().data();
  }

  // A third each of ordinary numbers, random bit patterns, and the edges of the format.
  float* awkward(int64_t n) {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kEdges{0.0F,
                                1.0F,
                                Limits::denorm_min(),
                                Limits::min(),
                                Limits::max(),
                                Limits::infinity(),
                                Limits::quiet_NaN(),
                                95.0F};
    for (float& x : arrays_.emplace_back(n)) {
      const std::array choices{4 * random.normal(), std::bit_cast<float>(random.word()),
                               kEdges[random.below(kEdges.size())]};
      x = choices[random.below(choices.size())];
      if (random.bernoulli(0.5)) x = -x;
    }
    return arrays_.back().data();
  }

  void keep(float value) { *zeros(1) = value; }
  void keep_bytes(Bytes bytes) { append(hashes_, hash128(bytes)); }

  Hash128 hash() {
    for (const auto& array : arrays_)
      append(hashes_, value_hash(DType::kFloat32, std::as_bytes(std::span(array))));
    return hash128(hashes_);
  }

  Compute compute;
  const Kernels& kernels;
  Stream random{1, "selftest"};

 private:
  std::deque<std::vector<float>> arrays_;
  Buffer hashes_;
};

inline SelftestCase at_every_length(const std::string& name, void (*body)(Bench&, int64_t)) {
  return {name, [body](const ComputeOptions& options) {
            const StandardFloatMode mode;
            Bench bench(options);
            for (const int64_t n : kLengths) body(bench, n);
            return bench.hash();
          }};
}

}  // namespace trainback::selftest
