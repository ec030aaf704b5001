#include <algorithm>
#include <cmath>
#include <random>

#include "replay/bisect.h"
#include "replay/bundler.h"
#include "replay/drive.h"
#include "replay/skips.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

// The journal sees `weight` alone, and `slot` reaches that only every 100 steps.
struct Toy : Steppable {
  int64_t length = 20000;
  int64_t flips_weight_at = -1;
  int64_t flips_slot_at = -1;
  int64_t steps = 0;
  int64_t steps_run = 0;
  uint64_t weight = 1;
  uint64_t slot = 0;

  State capture() override {
    State state;
    state.put_scalar("steps", steps);
    state.put_scalar("weight", weight);
    state.put_scalar("slot", slot);
    return state;
  }
  void restore(const State& state) override {
    steps = state.count("steps");
    weight = state.scalar<uint64_t>("weight");
    slot = state.scalar<uint64_t>("slot");
  }
  bool finished() const override { return steps == length; }
  StepReport step() override {
    weight = (3 * weight + (steps % 100 == 99 ? slot : 0)) ^ (steps == flips_weight_at ? 1 : 0);
    slot ^= steps == flips_slot_at ? 1 : 0;
    ++steps;
    ++steps_run;
    return {{.update = weight}};
  }

  BisectedRun record(const Path& folder, int64_t every) {
    Recorder recorder(RunWriter::create(folder, {}, ""), *this, {.cadence = {every}});
    drive(recorder, *this);
    steps_run = 0;
    const Recording run = RunFolder(folder);
    return {run, rerunner_of(run, *this)};
  }
};

TEST_CASE_FIXTURE(Scratch, "bisect finds the exact state, by halves and within one interval") {
  Toy a;
  const BisectedRun plain = a.record(path() / "a", 1000);
  for (const auto& [in_slot, every] : {std::pair(false, 1000), {true, 1000}, {true, 1700}}) {
    Toy b;
    (in_slot ? b.flips_slot_at : b.flips_weight_at) = 13210;
    const Parting found =
        bisect(plain, b.record(path() / fmt::format("b{}{}", in_slot, every), every), {});
    CHECK(found.step == 13211);
    CHECK(found.exact);
    CHECK(found.cause == Parting::Cause::kArithmetic);
    REQUIRE(found.differences.size() == 1);
    CHECK(found.differences[0].path == (in_slot ? "slot" : "weight"));
    CHECK(found.lookups <= 2 * std::log2(20));
    CHECK(b.steps_run <= (in_slot ? 3 : 1) * every);
  }
}

TEST_CASE("the rows that are left fail, and none of them can go") {
  std::mt19937 random(5);
  for (int trial = 0; trial < 200; ++trial) {
    const size_t count = 1 + random() % 130;
    std::vector<size_t> needed{random() % count, random() % count, random() % count};
    needed.resize(1 + trial % 3);
    std::ranges::sort(needed);
    needed.erase(std::unique(needed.begin(), needed.end()), needed.end());
    size_t tries = 0;
    CHECK(needed == fewest_rows(count, {random() % count}, [&](const std::vector<size_t>& rows) {
            ++tries;
            return std::ranges::includes(rows, needed);
          }));
    if (needed.size() == 1) CHECK(tries <= 3 * std::log2(count) + 3);
  }
}

TEST_CASE("conditions parse, compare, and take a NaN for large") {
  const auto holds = [](const char* text, double loss) {
    return Condition(text).test({.loss = loss}, {}).has_value();
  };
  CHECK(holds("loss>5", 6));
  CHECK(holds(" loss >= 5 ", 5));
  CHECK(holds("loss < -1e-3", -1));
  CHECK(holds("loss != 5", 4));
  CHECK(holds("loss > 5", NAN));
  CHECK_FALSE(holds("loss > 5", 5));
  CHECK_FALSE(holds("loss == 5", 6));
  CHECK_FALSE(holds("loss != 5", 5));
  CHECK_FALSE(holds("loss < 5", NAN));
  for (const char* wrong : {"", "loss", ">", "> 5", "loss => 5", "loss > 5x", "top(a) > 1",
                            "max(a > 1", "1 < loss < 2"}) {
    CHECK_HAS(error_of([&] { Condition{wrong}; }), "cannot break on");
  }
}

TEST_CASE("summaries and differences read half floats, and count every NaN as equal") {
  const auto state_of = [](const std::vector<uint16_t>& bits, DType dtype) {
    State state;
    state.put("x", bits).dtype = dtype;
    return state;
  };
  const State half = state_of({0x3C00, 0xC000, 0x0001, 0x7C00, 0x7E00}, DType::kFloat16);
  const TensorSummary summary = summarize("x", half.at("x"));
  CHECK(summary.min == -2);
  CHECK(summary.sum == -1 + 0x1p-24);
  CHECK(summary.nonfinite == 2);
  CHECK(values_of(state_of({0x3FC0}, DType::kBFloat16).at("x")) == std::vector{1.5});
  const auto found =
      diff_states(half, state_of({0x3C00, 0x4000, 0x0001, 0x7C00, 0xFE01}, DType::kFloat16));
  REQUIRE(found.size() == 1);
  CHECK(found[0].differing == 1);
  CHECK(found[0].first == 1);
  CHECK(found[0].max_difference == 4);
}

TEST_CASE("a range of skipped steps moves those after it") {
  Skips skips;
  for (const char* range : {"30..31", "12", "10..14"}) skips.add_steps(range);
  CHECK(skips.batches == std::map<int64_t, int64_t>{{10, 6}, {24, 2}});
  for (const char* wrong : {"", "5..4", "-1..3", "1...3", "a"}) {
    CHECK_HAS(error_of([&] { skips.add_steps(wrong); }), "expected steps");
  }
  skips.add_record("c:/data.csv:7");
  CHECK(skips.leaves_out("c:/data.csv", 7));
}

}  // namespace
}  // namespace trainback::testing
