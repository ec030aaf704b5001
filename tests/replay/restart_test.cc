// A restart of a C++ loop and of the engine: what it verifies, and what it does on a difference.
#include "replay/record/restart.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "api/trainback/loop.h"
#include "replay/verify/launches.h"
#include "snapshot/run/run_check.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

struct Decay : Client {
  double weight = 1;
  double rate = 0.1;
  double hidden_factor = 1;  // By which a rate that is not captured moves.
  RunOptions options{.cadence = {.every = 10}};
  std::string notes;

  State capture() override {
    State state;
    state.put_scalar("weight", weight);
    return state;
  }
  void restore(const State& state) override { weight = state.scalar<double>("weight"); }

  Outcome train(const Path& folder, int64_t signalled_at = -1, int signal = SIGKILL) {
    options.notify = [this](const std::string& note) { notes += note + "\n"; };
    options.settings["rate"] = fmt::format("{}", rate);
    Run run(folder, *this, options);
    while (run.running() && run.step() < 40) {
      if (run.step() == signalled_at) {
        ::usleep(300000);  // For the last snapshot.
        ::raise(signal);
      }
      const double loss = std::exchange(weight, weight - rate * weight);
      rate *= hidden_factor;
      run.report({.entry = {.loss = loss}});
    }
    return run.finish();
  }

  void train_in_child(const Path& folder, int64_t signalled_at, int signal) {
    if (const pid_t child = ::fork(); child != 0) {
      ::waitpid(child, nullptr, 0);
      return;
    }
    options.handle_signals = true;
    train(folder, signalled_at, signal);
    ::_exit(0);
  }
};

std::map<Path, std::string> files_in(const Path& folder) {
  std::map<Path, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path()] = contents_of(entry.path());
  }
  return files;
}

TEST_CASE(
    "a loop goes on after a signal if its steps repeat, and else stops with nothing changed") {
  const Scratch scratch;
  const Hash128 unbroken = Decay().train(scratch / "unbroken").digest.value();
  for (const auto& [signal, step, verified] :
       {std::tuple(SIGKILL, 25, 5), {SIGKILL, 20, 10}, {SIGKILL, 21, 11}, {SIGTERM, 25, 2}}) {
    const Path whole = scratch / fmt::format("whole-{}-{}", signal, step);
    Decay().train_in_child(whole, step, signal);
    Decay again;
    CHECK(again.train(whole).digest == unbroken);
    CHECK_HAS(again.notes, fmt::format("verified {} repeated steps", verified));

    const Path hidden = scratch / fmt::format("hidden-{}-{}", signal, step);
    Decay forgetful;
    forgetful.hidden_factor = 0.9;
    forgetful.train_in_child(hidden, step, signal);
    const auto before = files_in(hidden);
    CHECK_HAS(error_of([&] { forgetful.train(hidden); }), "the result changed at step");
    CHECK(files_in(hidden) == before);
  }
}

TEST_CASE("another setting stops a loop, and once accepted is recorded with what it replaces") {
  const Scratch scratch;
  Decay().train_in_child(scratch.path(), 25, SIGKILL);
  Decay faster;
  faster.rate = 0.2;
  CHECK_HAS(error_of([&] { faster.train(scratch.path()); }), "rate was 0.1 and is now 0.2");
  faster.options.on_change = OnChange::kAccept;
  CHECK(faster.train(scratch.path()).step == 40);

  const RunFolder run(scratch.path());
  const auto steps = run.journal().read().steps;
  CHECK(steps.at(21).loss == *steps.at(20).loss - 0.2 * *steps.at(20).loss);
  CHECK(changed_steps(run.info()) == std::vector<int64_t>{20});
  CHECK(Journal(scratch / "replaced/000001-step-20.mdb").read().steps.size() == 5);
  CHECK(check_run(scratch.path()).damage.empty());
}

TEST_CASE("the engine verifies the steps that it repeats, and stops where the journal is another") {
  const Scratch scratch;
  const Path file = write_image_run(scratch / "data");
  const Path folder = scratch / "run";
  const std::string digest = run({"train", file, "--out", folder, "--until", "15"}).digest();
  remove_file(RunFolder(folder).snapshot_file(15));
  const Finished resumed = run({"resume", folder, "--until", "15"});
  CHECK(resumed.digest() == digest);
  CHECK_HAS(resumed.log, "verified 5 repeated steps");

  remove_file(RunFolder(folder).snapshot_file(15));
  JournalPart flipped = RunFolder(folder).journal().read(13, 15);
  flipped.steps.at(13).update ^= 1;
  RunWriter::open(folder).write_journal(flipped, {});
  const auto before = files_in(folder);
  const Finished stopped = run({"resume", folder});
  CHECK(stopped.exit_code == 2);
  CHECK_HAS(stopped.text("/message"), "the result changed at step 13");
  CHECK(files_in(folder) == before);

  ::setenv(kOnChangeVariable, "accept", 1);
  CHECK(run({"resume", folder, "--until", "15"}).digest() == digest);
  ::unsetenv(kOnChangeVariable);
  CHECK(run({"replay", folder, "--from", "0"}).number("/verified_steps") == 15);
}

TEST_CASE("a URL that is no bucket's is refused, and is never made into a folder") {
  const Scratch scratch;
  const Path file = write_image_run(scratch / "data");
  const Path folder = scratch / "run";
  const std::string url = (scratch / "az://bucket/out").string();
  REQUIRE(run({"train", file, "--out", folder, "--until", "2"}).exit_code == 0);
  for (const Words& words : {Words{"train", file, "--out", url},
                             {"fork", folder, "--at", "2", "--out", url},
                             {"bundle", folder, "-o", url},
                             {"report", folder, "--tensorboard", url},
                             {"export", folder, "-o", url},
                             {"resume", url}}) {
    CHECK_HAS(run(words).text("/message"), "az:// begins a URL");
  }
  CHECK_FALSE(path_exists(scratch / "az:"));
}

}  // namespace
}  // namespace trainback::testing
