#include "replay/record/retention.h"

#include <cmath>

#include "replay/record/snapshot_timer.h"

#include <set>

#include "engine/train/trainer.h"
#include "replay/record/state_copier.h"
#include "snapshot/run/run_folder.h"
#include "snapshot/state/digest.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

using Steps = std::set<int64_t>;

// Saves 100 bytes at each step. With `period`, each needs the last multiple of that.
Steps kept_of(int64_t steps, const Cadence& cadence, const Steps& pins = {},
              const std::vector<int64_t>& needed = {}, int64_t period = 1) {
  Retention retention(cadence);
  Steps kept;
  const auto base_of = [&](int64_t step) { return step / period * period; };
  for (int64_t step = 0; step < steps; ++step) {
    retention.add(step,
                  {100, step % period == 0 ? std::vector<int64_t>() : std::vector{base_of(step)}});
    kept.insert(step);
    for (const auto& removed :
         retention.thin(100, needed, [&](int64_t at) { return pins.contains(at); })) {
      kept.erase(removed.first);
      for (const int64_t left : kept) REQUIRE(kept.contains(base_of(left)));
    }
  }
  return kept;
}

TEST_CASE("under a budget, recent snapshots stay dense and old ones thin out") {
  const Steps kept = kept_of(2000, {.budget = 3000});
  CHECK(kept.size() == 30);
  CHECK(*kept.begin() == 0);
  CHECK(*std::prev(kept.end(), 3) == 1997);
  for (auto at = std::next(kept.begin()); at != kept.end(); ++at) {
    CHECK(*at - *std::prev(at) <= 2000 - *at);
  }
  CHECK(kept_of(300, {.every = 1}).size() == 300);
  CHECK(kept_of(1010, {}).size() == 1000);
}

TEST_CASE("the first, the pinned, the failure's and the bases of all those outlast any limit") {
  CHECK(kept_of(100, {.keep = 2}) == Steps{0, 98, 99});
  CHECK(kept_of(100, {.keep = 2}, {40}, {24, 25}) == Steps{0, 24, 25, 40, 98, 99});
  CHECK(kept_of(100, {.budget = 1}, {42}, {}, 8) == Steps{0, 40, 42, 96, 99});
  CHECK(kept_of(500, {.budget = 1200}, {}, {}, 8).size() == 12);
}

TEST_CASE("sizes are read as people write them") {
  CHECK(parse_byte_count("500 MB") == 500'000'000);
  CHECK(parse_byte_count("1.5GiB") == 3U << 29);
  CHECK(parse_byte_count("2g") == 2'000'000'000);
  CHECK(parse_byte_count("4096") == 4096);
  for (const char* wrong :
       {"", "GB", "-1 GB", "0", "1,5 GB", "5 apples", "nan", "1e30 TB", "1 ib"}) {
    CHECK_HAS(error_of([&] { parse_byte_count(wrong); }), "expected a size");
  }
}

TEST_CASE("a run thins to its budget, keeps a pin, and replays in the gaps") {
  const Scratch scratch;
  const std::string folder = scratch / "run";
  const std::string pinned =
      run({"train", write_image_run(scratch / "data"), "--out", folder, "--until", "3", "--set",
           "snapshot.every=1", "--set", "snapshot.budget=\"100 kB\""})
          .digest();
  CHECK(run({"pin", folder, "--step", "3"}).exit_code == 0);
  CHECK_HAS(run({"pin", folder, "--step", "4"}).text("/message"), "no snapshot of state 4");
  run({"resume", folder});
  uint64_t total = 0;
  for (const SnapshotListing& listed : RunFolder(folder).snapshots()) total += listed.bytes;
  CHECK(total <= 100000);
  CHECK(total > 70000);
  CHECK(read_snapshot(RunFolder(folder).snapshot_file(3)).digest.hex() == pinned);
  CHECK(run({"verify", folder}).exit_code == 0);
  CHECK(run({"replay", folder, "--from", "11", "--to", "14"}).number("/verified_steps") == 3);
}

double interval_after(const Cadence& cadence, const std::vector<double>& costs) {
  SnapshotTimer timer(cadence);
  for (const double cost : costs) timer.note_cost(cost);
  return timer.interval();
}

TEST_CASE(
    "the default cadence follows the usual cost, whatever one snapshot took, up to a ceiling") {
  CHECK(interval_after({.seconds = 30}, {100, 100, 100}) == 30);
  CHECK(std::isinf(interval_after({.every = 5}, {})));
  CHECK(interval_after({}, {0.005}) == 1);
  CHECK(interval_after({}, {50}) == 10);
  CHECK(interval_after({}, {50, 0.005}) == 1);
  CHECK(interval_after({}, {0.25, 50, 0.25}) == 25);
  CHECK(interval_after({}, {2, 2, 2}) == 60);
  CHECK(interval_after({}, {20, 20, 20}) == 200);
  CHECK(interval_after({}, {500, 500, 500}) == 600);
  CHECK(interval_after({}, {500, 500, 500, 500, 500, 0.25, 0.25, 0.25}) == 25);
}

TEST_CASE(
    "the engine lends its state without a copy, and it stays as it was while training goes on") {
  const Scratch scratch;
  const RunFile run_file = RunFile::load(write_image_run(scratch.path()),
                                         std::vector<std::string>{"optimizer.average=0.9"});
  Trainer lender(run_file, scratch.path());
  Trainer plain(run_file, scratch.path());
  lender.initialize();
  plain.initialize();
  std::array<StateCopier, 3> copiers;
  std::vector<std::pair<State, Hash128>> held;
  for (StateCopier& copier : copiers) {
    held.emplace_back(copier.detach(lender.capture()), digest_of(plain.capture()));
    CHECK(held.back().first.at("model/hidden.weight").bytes.data() ==
          lender.capture().at("model/hidden.weight").bytes.data());
    for (int step = 0; step < 7; ++step)
      CHECK(lender.step().entry.update == plain.step().entry.update);
  }
  const State last = lender.capture();
  lender.restore(held.front().first);
  CHECK(digest_of(lender.capture()) == held.front().second);
  CHECK(text_of(last.at("model/hidden.weight").bytes) ==
        text_of(plain.capture().at("model/hidden.weight").bytes));
  for (const auto& kept : held) CHECK(digest_of(kept.first) == kept.second);
}

}  // namespace
}  // namespace trainback::testing
