// The random operators.
#include <algorithm>
#include <array>

#include "engine/kernels/double_math.h"
#include "engine/kernels/philox.h"
#include "engine/ops/ops.h"
#include "engine/rng/stream.h"

namespace trainback::ops {
namespace {

constexpr int64_t kDrawsAtOnce = 1024;

// Calls body(words, values, count) on all of y.
template <class T, class Body>
void for_each_draw(Compute& compute, uint64_t key, const View& y, const Body& body) {
  constexpr int64_t kWords = sizeof(T) / sizeof(uint32_t);
  y.require_row_major(y.sizes, kWords == 1 ? Type::kFloat32 : Type::kFloat64);
  const int64_t count = y.count();
  compute.for_each(divide_up(count, kDrawsAtOnce), kDrawsAtOnce / 2, [&](int64_t piece, int) {
    const int64_t first = piece * kDrawsAtOnce;
    const int64_t n = std::min(kDrawsAtOnce, count - first);
    std::array<uint32_t, kDrawsAtOnce * kWords> words;
    compute.kernels().philox(key, 0, first * kWords / 4, divide_up(n * kWords, 4), words.data());
    body(words.data(), y.as<T>() + first, n);
  });
}

// value(bits) gives an element from the top of its 64 bits.
template <class Value>
void draw_each(Compute& compute, uint64_t key, const View& y, const Value& value) {
  with_type(y.type, [&]<class T>(T) {
    for_each_draw<T>(compute, key, y, [&](const uint32_t* words, T* values, int64_t n) {
      for (int64_t i = 0; i < n; ++i) {
        const uint64_t bits =
            sizeof(T) == 4 ? join_words(0, words[i]) : join_words(words[2 * i], words[2 * i + 1]);
        values[i] = static_cast<T>(value(bits));
      }
    });
  });
}

}  // namespace

void uniform(Compute& compute, uint64_t key, const View& y) {
  const int digits = y.type == Type::kFloat32 ? 24 : 53;
  const double unit = 1 / static_cast<double>(int64_t{1} << digits);
  draw_each(compute, key, y, [&](uint64_t bits) {
    return static_cast<double>(static_cast<int64_t>(bits >> (64 - digits))) * unit;
  });
}

void normal(Compute& compute, uint64_t key, const View& y) {
  const int digits = y.type == Type::kFloat32 ? 32 : 52;
  const double unit = 1 / static_cast<double>(int64_t{1} << digits);
  draw_each(compute, key, y, [&](uint64_t bits) {
    return normal_quantile(
        (static_cast<double>(static_cast<int64_t>(bits >> (64 - digits))) + 0.5) * unit);
  });
}

void bernoulli(Compute& compute, uint64_t key, double probability, const View& y) {
  const uint64_t threshold = Stream::bernoulli_threshold(1 - probability);
  const Kernels& kernels = compute.kernels();
  for_each_draw<float>(compute, key, y, [&](const uint32_t* words, float* values, int64_t n) {
    kernels.fill(high_word(threshold) == 0 ? 1 : 0, values, n);
    kernels.dropout(values, words, low_word(threshold), 1, values, n);
  });
}

}  // namespace trainback::ops
