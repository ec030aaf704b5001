#include <cmath>

#include "replay/client/skips.h"
#include "replay/probes/condition.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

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

TEST_CASE("a name takes dots for slashes, and a condition takes a variable's") {
  CHECK(name_matches("model.fc1.weight", "model/fc1.weight"));
  CHECK(name_matches("model/fc1/*", "model/fc1.weight"));
  const WatchedStep step{.tensors = {{.name = "stats/best", .finite = 1, .min = 2, .max = 2},
                                     {.name = "many", .finite = 2, .min = 2, .max = 2}}};
  for (const char* text : {"best > 1", "stats.best == 2"}) CHECK(Condition(text).test(step, {}));
  for (const char* text : {"est > 1", "many > 1"}) CHECK_FALSE(Condition(text).test(step, {}));
  CHECK_FALSE(Condition("best > 1").test(step, {{"best", 0}}));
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
