// The recorder and the replayer with a client that is not the engine.
#include <sys/resource.h>

#include <array>
#include <cmath>
#include <csignal>
#include <utility>

#include "debug/fork.h"
#include "replay/record/recorder.h"
#include "replay/verify/data_files.h"
#include "replay/verify/replayer.h"
#include "snapshot/state/digest.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

// Folds each step's number into a value. The public members are ways to misbehave.
struct Toy : Steppable {
  int64_t fail_at = -1;
  int64_t other_data_at = -1;
  int64_t other_rng_at = -1;
  int64_t other_sum_at = -1;
  int64_t unjournaled = 0;

  std::array<uint64_t, 2> values{};  // The step, and the sum.

  State capture() override {
    State state;
    state.lend<uint64_t>("values", values, {2});
    state.put_scalar("unjournaled", values[0] > 0 ? unjournaled : 0);
    return state;
  }
  void restore(const State& state) override { state.read_into<uint64_t>("values", values, {2}); }
  bool finished() const override { return values[0] == 35; }
  std::vector<RecordOrigin> last_batch() const override { return {{"first", 0}, {"second", 1}}; }

  StepReport step() override {
    const auto at = [&](int64_t step) -> uint64_t {
      return std::cmp_equal(step, values[0]) ? 1 : 0;
    };
    StepReport report;
    report.entry.data.add(0, 77);
    report.entry.data.add(1, values[0] + at(other_data_at));
    report.entry.rng = values[0] + at(other_rng_at);
    report.entry.update = values[1] = values[1] * 31 + values[0] + at(other_sum_at);
    if (at(fail_at) != 0) report.failure = Failure{.where = "toy", .message = "it broke"};
    ++values[0];
    return report;
  }
};

struct RecordedLoop {
  Scratch scratch;
  Path path = scratch / "run";
  std::string notes;
  Notify notify = [this](const std::string& note) { notes += note + "\n"; };

  Outcome record(Toy toy, int64_t until = kEndless) {
    Recorder recorder(
        RunFolder::holds_run(path) ? RunWriter::open(path) : RunWriter::create(path, {}, ""), toy,
        {.cadence = {.every = 10}, .until = until, .notify = notify});
    return drive(recorder, toy);
  }
  Outcome replay(Toy toy, ReplayerOptions options = {.from = 0}) {
    options.notify = notify;
    Replayer replayer(RunFolder(path), toy, options);
    return drive(replayer, toy);
  }
};

Toy with(int64_t Toy::*member, int64_t value, Toy toy = {}) {
  toy.*member = value;
  return toy;
}

TEST_CASE_FIXTURE(RecordedLoop, "a snapshot holds the state of its step, though training went on") {
  record({});
  Toy toy;
  while (toy.values[0] < 20) toy.step();
  CHECK(RunFolder(path).load_nearest(29, {}).value().digest == digest_of(toy.capture()));
}

TEST_CASE_FIXTURE(RecordedLoop, "any stretch replays, verified, and the run is not changed") {
  const Outcome recorded = record({});
  const Hash128 before = hash_of_folder(path);
  CHECK(replay({}).verified_steps == 35);
  CHECK(replay({}).digest == recorded.digest);
  CHECK(replay({}, {}).verified_steps == 5);
  const Outcome part = replay({}, {.from = 13, .to = 27});
  CHECK(part.step == 27);
  CHECK(part.verified_steps == 14);
  CHECK(part.reproduced == Reproduced::kIdentical);
  CHECK_HAS(error_of([&] { replay({}, {.from = 36}); }), "reached only state 35");
  CHECK_HAS(error_of([&] { replay({}, {.to = 40}); }), "ends at state 35");
  CHECK(hash_of_folder(path) == before);
}

TEST_CASE_FIXTURE(RecordedLoop,
                  "a step that spoils the state is undone by replay before it is saved") {
  const Toy failing = with(&Toy::fail_at, 17);
  const Outcome recorded = record(failing);
  CHECK(recorded.step == 17);
  CHECK(recorded.digest == RecordedLoop().record({}, 17).digest);
  const Outcome again = replay(failing, {});
  CHECK(again.reproduced == Reproduced::kIdentical);
  CHECK(again.verified_steps == 0);
  CHECK(again.digest == recorded.digest);

  const Outcome fixed = replay({}, {});
  CHECK(exit_code(fixed) == 0);
  CHECK(fixed.reproduced == Reproduced::kNo);
  CHECK(record({}).status == Status::kOk);
  CHECK(!RunFolder(path).failure());
}

TEST_CASE_FIXTURE(RecordedLoop, "a replay says at which step it left the journal, and what moved") {
  record({});
  const auto divergence = [&](const Toy& toy) {
    const Outcome outcome = replay(toy);
    CHECK(exit_code(outcome) == 3);
    CHECK(outcome.reproduced == Reproduced::kNo);
    return fmt::format("{} {}", name_of(outcome.divergence.value().cause), outcome.step);
  };
  CHECK(divergence(with(&Toy::other_data_at, 14)) == "data 14");
  CHECK(divergence(with(&Toy::other_rng_at, 3)) == "rng 3");
  CHECK(divergence(with(&Toy::other_sum_at, 29)) == "arithmetic 29");
  CHECK(divergence(with(&Toy::fail_at, 8)) == "arithmetic 8");
  CHECK(divergence(with(&Toy::unjournaled, 1)) == "state 10");
  CHECK(replay(with(&Toy::other_data_at, 14)).divergence->records.at(0).file == "second");
  CHECK_HAS(replay(with(&Toy::unjournaled, 1)).divergence->message, "first in unjournaled");
}

TEST_CASE_FIXTURE(RecordedLoop,
                  "a failure that comes back with other bits is not called identical") {
  record(with(&Toy::fail_at, 17));
  const Outcome outcome = replay(with(&Toy::other_sum_at, 4, with(&Toy::fail_at, 17)));
  CHECK(outcome.reproduced == Reproduced::kSameFailure);
  CHECK(outcome.status == Status::kDiverged);
}

TEST_CASE_FIXTURE(RecordedLoop, "a damaged snapshot is named and passed over") {
  record({}, 25);
  flip_byte(path / "snapshots/000000000025.tbs", 22);
  CHECK(record({}).digest == RecordedLoop().record({}).digest);
  CHECK_HAS(notes, "000000000025.tbs is damaged");
}

TEST_CASE_FIXTURE(RecordedLoop, "a lost journal costs verification and nothing else") {
  record({}, 25);
  overwrite(path / "journal.mdb", std::string(20000, 'x'));
  const Outcome unverified = replay({}, {.to = 15});
  CHECK(unverified.status == Status::kOk);
  CHECK(!unverified.reproduced);
  CHECK_HAS(notes, "could not be verified");
  CHECK(record({}).digest == RecordedLoop().record({}).digest);
  CHECK(replay({}).verified_steps == 10);
}

TEST_CASE_FIXTURE(RecordedLoop,
                  "a write that fails beside training is reported, and costs no snapshot") {
  record({}, 15);
  const auto previous_handler = std::signal(SIGXFSZ, SIG_IGN);
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tiny{100, before.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string message = error_of([&] { record({}); });
  ::setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, previous_handler);
  CHECK_HAS(message, "cannot write");
  CHECK(list_folder(path / "snapshots").back() == "000000000015.tbs");
  CHECK(record({}).digest == RecordedLoop().record({}).digest);
}

TEST_CASE_FIXTURE(RecordedLoop, "the snapshot before a loss ran away outlasts the limit") {
  Toy toy;
  Recorder recorder(RunWriter::create(path, {}, ""), toy, {.cadence = {.every = 5, .keep = 3}});
  while (recorder.running()) {
    StepReport report = toy.step();
    report.entry.loss = recorder.step() < 22 ? 1 : 100;
    if (recorder.step() == 33) report.failure = non_finite_failure("toy", "the loss", INFINITY);
    report.state_intact = true;
    recorder.report(report);
  }
  recorder.finish();
  CHECK(Recording(RunFolder(path)).saved_steps() == std::vector<int64_t>{0, 20, 25, 30, 33});
}

TEST_CASE_FIXTURE(RecordedLoop, "a failure that the run is already past is forgotten") {
  record({}, 15);
  RunWriter::open(path).set_failure({{.step = 3}});
  record({}, 16);
  CHECK(!RunFolder(path).failure());
}

TEST_CASE_FIXTURE(RecordedLoop,
                  "a fork that has lost its first state does not start from nothing") {
  record({}, 10);
  const Path parent = std::exchange(path, scratch / "fork");
  debug::fork({.parent = parent, .out = path, .at = 10});
  remove_file(RunFolder(path).snapshot_file(10));
  CHECK_HAS(error_of([&] { record({}); }), "fork again");
}

TEST_CASE_FIXTURE(RecordedLoop,
                  "a run that is under way shows the records that its steps skipped") {
  Toy toy;
  Recorder recorder(RunWriter::create(path, {}, ""), toy, {});
  const std::vector<RecordOrigin> skipped{{"a", 7, 70}};
  recorder.begin_step({}, {});
  recorder.report({.entry = {.skipped = skipped}});
  recorder.save_now();
  CHECK(Recording(RunFolder(path)).journal(0, 1).steps.at(0).skipped == skipped);
}

TEST_CASE("data files that were added, removed or changed are named") {
  const Scratch scratch;
  for (const char* name : {"a", "b", "c", "d", "e"})
    overwrite(scratch / name, std::string(200000, 'x'));
  const auto recorded =
      fingerprint_files(scratch.path(), std::vector<std::string>{"a", "b", "c", "d"});
  flip_byte(scratch / "b", 199999);
  overwrite(scratch / "c", "x");
  CHECK(describe_changes(recorded, scratch.path(), std::vector<std::string>{"a", "b", "c", "e"}) ==
        std::vector<std::string>{"b has other content than it had",
                                 "c had 200000 bytes and now has 1", "e is new", "d is gone"});
}

}  // namespace
}  // namespace trainback::testing
