// The searches behind bisect and --minimize.
#include <algorithm>
#include <cmath>
#include <random>

#include "debug/search/bisection.h"
#include "debug/search/rows.h"
#include "replay/record/recorder.h"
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

  debug::BisectedRun record(const Path& folder, int64_t every) {
    Recorder recorder(RunWriter::create(folder, {}, ""), *this, {.cadence = {every}});
    drive(recorder, *this);
    steps_run = 0;
    const Recording run = RunFolder(folder);
    return {run, [this, run](const ReplayerOptions& options) {
              return replay_client(run, *this, options);
            }};
  }
};

TEST_CASE_FIXTURE(Scratch, "bisect finds the exact state, by halves and within one interval") {
  Toy a;
  const debug::BisectedRun plain = a.record(path() / "a", 1000);
  for (const auto& [in_slot, every] : {std::pair(false, 1000), {true, 1000}, {true, 1700}}) {
    Toy b;
    (in_slot ? b.flips_slot_at : b.flips_weight_at) = 13210;
    const debug::BisectResult found = find_first_difference(
        plain, b.record(path() / fmt::format("b{}{}", in_slot, every), every), {});
    CHECK(found.step == 13211);
    CHECK(found.exact);
    CHECK(found.cause == debug::BisectResult::Cause::kArithmetic);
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
    CHECK(needed ==
          debug::fewest_rows(count, {random() % count}, [&](const std::vector<size_t>& rows) {
            ++tries;
            return std::ranges::includes(rows, needed);
          }));
    if (needed.size() == 1) CHECK(tries <= 3 * std::log2(count) + 3);
  }
}

TEST_CASE("a row that only makes up the number is not blamed") {
  const debug::RowTest with_batch_norm = [](const debug::Rows& rows) {
    return rows.size() > 1 && std::ranges::count(rows, 5) > 0;
  };
  const debug::Rows two = debug::fewest_rows(8, {}, with_batch_norm);
  REQUIRE(two.size() == 2);
  CHECK(debug::without_fillers(two, 8, with_batch_norm) == debug::Rows{5});
  const debug::Rows pair{2, 5};
  const auto needs_both = [&](const debug::Rows& rows) {
    return std::ranges::includes(rows, pair);
  };
  CHECK(debug::without_fillers(pair, 8, needs_both) == pair);
}

}  // namespace
}  // namespace trainback::testing
