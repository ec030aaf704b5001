#include <Random123/philox.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numbers>

#include "engine/kernels/double_math.h"
#include "engine/kernels/kernels.h"
#include "engine/rng/stream.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

// The largest gap between the draws' distribution function and `expected`, times the root of their
// number. Kolmogorov's distribution passes 1.95 once in a thousand.
double kolmogorov(const std::function<float()>& draw,
                  const std::function<double(double)>& expected) {
  constexpr int kDraws = 40000;
  std::vector<float> values(kDraws);
  std::ranges::generate(values, draw);
  std::ranges::sort(values);
  double gap = 0;
  for (int i = 0; i < kDraws; ++i)
    gap = std::max(gap, std::abs(expected(values[i]) - (i + 0.5) / kDraws));
  return gap * std::sqrt(kDraws);
}

double normal_below(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

TEST_CASE("Philox gives the published vectors") {
  constexpr uint64_t kOnes = ~uint64_t{0};
  CHECK(philox(0, 0, 0) == PhiloxBlock{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox(kOnes, kOnes, kOnes) == PhiloxBlock{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88) ==
        PhiloxBlock{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("each instruction set's Philox agrees with Random123, across a carry") {
  constexpr uint64_t kFirst = 0x5FFFFFFEC;
  for (const Isa isa : available_isas()) {
    std::vector<uint32_t> words(4 * size_t{150});
    kernels_for(isa).philox(0x200000001, 0x400000003, kFirst, 150, words.data());
    for (uint64_t i = 0; i < 150; ++i) {
      const auto theirs =
          r123::Philox4x32()({{low_word(kFirst + i), high_word(kFirst + i), 3, 4}}, {{1, 2}});
      CHECK(std::equal(theirs.begin(), theirs.end(), &words[4 * i]));
    }
  }
}

TEST_CASE("stateless uniform numbers have TensorFlow's bits") {
  Stream stream = Stream::stateless(1, 2);
  for (const uint32_t bits :
       {0x3f581458, 0x3e44a788, 0x3f7f087c, 0x3e243c98, 0x3e8b424c, 0x3f263b8a}) {
    CHECK(std::bit_cast<uint32_t>(stream.uniform()) == bits);
  }
}

TEST_CASE("the counter reads, sets and skips to any word") {
  Stream walked(5, "noise");
  for (uint64_t position = 0; position < 11; ++position) {
    Stream jumped(5, "noise");
    jumped.skip(position);
    CHECK(walked.counter() == position);
    CHECK(std::bit_cast<uint32_t>(jumped.normal()) == std::bit_cast<uint32_t>(walked.normal()));
  }
  walked.set_counter(2);
  walked.skip((uint64_t{1} << 62) + 1);
  CHECK(walked.word() == philox(walked.key(), 0, uint64_t{1} << 60)[3]);
  CHECK_HAS(error_of([&] { walked.skip(~uint64_t{0}); }), "2^64");
}

TEST_CASE("a stream is restored within a block") {
  Stream original(5, "noise");
  original.word();
  State state;
  original.save(state, "rng");
  Stream other(6, "other");
  other.word();
  other.restore(state, "rng");
  CHECK(other.word() == original.word());
}

TEST_CASE("seeds, names and substreams give different numbers") {
  const uint32_t first = Stream(1, "a").word();
  CHECK(first != Stream(2, "a").word());
  CHECK(first != Stream(1, "b").word());
  CHECK(first != Stream(1, "a").substream(1).word());
}

TEST_CASE("the draws have their distributions") {
  Stream stream(9, "distributions");
  CHECK(kolmogorov([&] { return stream.uniform(); }, [](double x) { return x; }) < 1.95);
  CHECK(kolmogorov([&] { return stream.normal(); }, normal_below) < 1.95);
  const double tail = normal_below(-2);
  CHECK(kolmogorov([&] { return stream.truncated_normal(); },
                   [&](double x) { return (normal_below(x) - tail) / (1 - 2 * tail); }) < 1.95);
  int successes = 0;
  std::map<std::vector<int64_t>, int> orders;
  for (int i = 0; i < 24000; ++i) {
    successes += stream.bernoulli(0.25) ? 1 : 0;
    ++orders[stream.permutation(4)];
  }
  CHECK(std::abs(successes - 6000) < 250);
  CHECK(orders.size() == 24);
  for (const auto& [order, count] : orders) CHECK(std::abs(count - 1000) < 125);
  CHECK(stream.bernoulli(1));
  CHECK(!stream.bernoulli(0));
}

TEST_CASE("the double-precision functions agree with the C library") {
  for (double p = 0x1p-33; p < 0.5; p *= 1.1) {
    CHECK(std::abs(normal_below(normal_quantile(p)) / p - 1) < 1e-7);
    CHECK(std::abs(log_of_normal(p) / std::log(p) - 1) < 1e-15);
    CHECK(std::abs(cos_pi(2 * p) - std::cos(std::numbers::pi * 2 * p)) < 1e-15);
  }
  CHECK(std::abs(integer_power(0.999, 5000) / std::pow(0.999, 5000) - 1) < 1e-12);
}

}  // namespace
}  // namespace trainback::testing
