// What is on disk after a kill, a signal, a slow or failing write, or a NaN.
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <future>

#include "engine/train/trainer.h"
#include "replay/record/recorder.h"
#include "replay/verify/data_files.h"
#include "replay/verify/replayer.h"
#include "snapshot/state/digest.h"
#include "tests/support/disk.h"
#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

// Calls `interfere` within each step, once it has read its batch and before it is reported.
struct Interrupted : Trainer {
  using Trainer::Trainer;
  std::function<void(int64_t step, const StepReport&)> interfere;
  std::function<void(int64_t state)> before_writing;  // Runs on the writer's thread.

  State capture_early(PendingCopies& late) override {
    if (before_writing)
      late.emplace_back([this, state = optimizer().steps()] { before_writing(state); });
    return Trainer::capture_early(late);
  }

  StepReport step() override {
    const int64_t number = optimizer().steps();
    StepReport report = Trainer::step();
    interfere(number, report);
    return report;
  }
};

struct Saving : PlantedRun {
  Words changes;
  Requests requests;
  std::function<void(int64_t state)> hold_up_writer;

  // As `trainback train` would.
  Outcome record(const std::function<void(int64_t, const StepReport&)>& interfere) {
    const RunFile file = RunFile::load(run_file, changes);
    Interrupted trainer(file, data, {{1}});
    trainer.interfere = interfere;
    trainer.before_writing = hold_up_writer;
    trainer.initialize();
    const RunInfo info{.client = std::string(kEngineClient),
                       .data_folder = data.string(),
                       .data_files = fingerprint_files(data, trainer.file_names())};
    Recorder recorder(RunWriter::create(folder, info, file.resolved()), trainer,
                      {.cadence = trainer.cadence(), .requests = &requests});
    return drive(recorder, trainer);
  }

  void record_until_killed(const std::function<bool(int64_t, const StepReport&)>& is_last) {
    const pid_t child = ::fork();
    if (child == 0) {
      error_of([&] {
        record([&](int64_t step, const StepReport& report) {
          if (is_last(step, report)) ::raise(SIGKILL);
        });
      });
      ::_exit(0);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    REQUIRE(WIFSIGNALED(status));
  }

  std::string unbroken_digest(Words options = {}) const {
    for (const std::string& change : changes) options.push_back("--set=" + change);
    const Scratch other;
    return train_in(other / "run", options).digest();
  }

  bool is_writing(std::string_view snapshot) const {
    return std::ranges::any_of(
        list_folder(Path(folder) / "snapshots"),
        [&](const std::string& name) { return name.find(snapshot) != std::string::npos; });
  }

  std::string saved_steps() const {
    const nlohmann::json snapshots = run({"inspect", folder}).json["snapshots"];
    std::vector<int64_t> steps;
    for (const auto& snapshot : snapshots) steps.push_back(snapshot["step"]);
    return fmt::format("{}", fmt::join(steps, " "));
  }
};

TEST_CASE_FIXTURE(
    Saving,
    "killed within the fifth of eight shuffled files, an epoch still has each record once") {
  const Features image{{"image", std::string(36, 'x')}, {"label", std::vector<int64_t>{1}}};
  for (int file = 0; file < 8; ++file) {
    write_examples(data / fmt::format("train-{}.tfrecord", file), std::vector(8, image));
  }
  changes = {"epochs=1", "snapshot.every=3", "data.pipeline.1.cycle=1", "data.pipeline.2.buffer=1",
             "data.pipeline.6.size=4"};
  record_until_killed([](int64_t step, const StepReport&) { return step == 9; });
  CHECK(run({"resume", folder}).digest() == unbroken_digest());
  std::set<nlohmann::json> seen;
  for (int step = 0; step < 16; ++step) {
    const nlohmann::json batch =
        run({"records", folder, "--step", std::to_string(step)}).json["records"];
    seen.insert(batch.begin(), batch.end());
  }
  CHECK(seen.size() == 64);
  CHECK(run({"replay", folder, "--from", "0"}).number("/verified_steps") == 16);
}

TEST_CASE_FIXTURE(Saving, "a process that dies on a bad label with no clean-up replays into it") {
  write_image_run(data, change("label", std::vector<int64_t>{4}));
  record_until_killed([](int64_t, const StepReport& report) { return report.failure.has_value(); });
  REQUIRE(!RunFolder(folder).failure());
  const Finished replayed = run({"replay", folder});
  INFO(replayed.out, replayed.log);
  CHECK(replayed.exit_code == 1);
  CHECK(replayed.json["failure"] == train_in(path() / "other").json["failure"]);
  CHECK(replayed.text("/failure/actual") == "4");
  check_blames_the_record(replayed.json["failure"]["records"]);
}

Requests* requests_of_handler = nullptr;

TEST_CASE_FIXTURE(Saving,
                  "a loop's own SIGTERM handler stays, and gets a snapshot at the step's end") {
  requests_of_handler = &requests;
  const auto before =
      std::signal(SIGTERM, [](int number) { requests_of_handler->stop_signal = number; });
  const Outcome stopped = record([](int64_t step, const StepReport&) {
    if (step == 16) ::raise(SIGTERM);
  });
  std::signal(SIGTERM, before);
  CHECK(exit_code(stopped) == 128 + SIGTERM);
  CHECK(saved_steps() == "0 10 17");
  CHECK(run({"resume", folder}).digest() == unbroken_digest());
}

TEST_CASE_FIXTURE(
    Saving, "a snapshot whose writer is held up for 20 steps has the state that was asked for") {
  changes = {"snapshot.every=1000"};
  std::promise<void> twenty_steps_later;
  hold_up_writer = [&](int64_t state) {
    if (state == 10) twenty_steps_later.get_future().wait_for(std::chrono::minutes(1));
  };
  record([&](int64_t step, const StepReport&) {
    if (step == 9) requests.snapshot = true;
    if (step != 30) return;
    CHECK(!path_exists(Path(folder) / "snapshots/000000000010.tbs"));
    twenty_steps_later.set_value();
  });
  CHECK(digest_of(read_snapshot(RunFolder(folder).snapshot_file(10)).state).hex() ==
        unbroken_digest({"--until", "10"}));
}

TEST_CASE_FIXTURE(
    Saving, "a snapshot that fills the disk halfway is removed, and is not one of those kept") {
  changes = {"snapshot.every=5", "snapshot.keep=2"};
  const Path snapshots = Path(folder) / "snapshots";
  const auto is_writing_state_20 = [&] { return is_writing("000000000020.tbs"); };
  int64_t last_step = 0;
  std::string error;
  {
    int writes = 0;
    const Disk full(path(), [&](DiskCall call, Disk&) {
      if (call != DiskCall::kWrite || !is_writing_state_20()) return DiskFault{};
      return writes++ == 0 ? DiskFault{.short_write = true} : DiskFault{ENOSPC};
    });
    error = error_of([&] { record([&](int64_t step, const StepReport&) { last_step = step; }); });
  }
  CHECK_HAS(error, "the disk is full");
  CHECK_HAS(error, snapshots.string());
  CHECK(last_step < 25);
  CHECK(!is_writing_state_20());
  CHECK(saved_steps() == "0 15");  // State 10 has gone, to make room.
  CHECK(run({"verify", folder}).number("/count") == 2);
  CHECK(run({"resume", folder}).digest() == unbroken_digest());
}

TEST_CASE_FIXTURE(Saving,
                  "with two snapshots kept, the one before a NaN stays and replays into it") {
  write_image_run(data, [](int shard, int index, Features& features) {
    features["x"] = std::vector{shard == 2 && index == 2 ? NAN : 1.0F};
  });
  const Finished failed = train({"--set", "model.input=x", "--set", "snapshot.keep=2", "--set",
                                 "data.pipeline=[{op='batch', size=4}]"});
  CHECK(failed.number("/step") == 25);
  run({"resume", folder});
  CHECK(saved_steps() == "0 20 25");
  const Finished replayed = run({"replay", folder, "--from", "20"});
  CHECK(replayed.number("/verified_steps") == 5);
  CHECK(replayed.json["failure"] == failed.json["failure"]);
}

}  // namespace
}  // namespace trainback::testing
