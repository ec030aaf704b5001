#include <chrono>
#include <csignal>
#include <thread>

#include "engine/kernels/kernels.h"
#include "snapshot/run/run_folder.h"
#include "tests/support/formats.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

struct Images : Scratch {
  std::string run_file = write_image_run(path() / "data");

  Finished train(const std::string& name, Words options = {}) const {
    options.insert(options.begin(), {"train", run_file, "--out", path() / name});
    return run(options);
  }

  // A run that goes on until it is stopped.
  Words endless(const std::string& every) const {
    return {TRAINBACK_PROGRAM,
            "train",
            run_file,
            "--out",
            path() / "a",
            "--set",
            "epochs=100000000",
            "--set",
            "snapshot.every=" + every,
            "--json"};
  }

  void wait_for_snapshots(size_t count) const {
    for (int tries = 0;
         !RunFolder::holds_run(path() / "a") || RunFolder(path() / "a").snapshots().size() < count;
         ++tries) {
      REQUIRE(tries < 60000);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void check_resumes_to_unbroken_digest() const {
    const std::string until = std::to_string(run({"inspect", path() / "a"}).number("/step") + 30);
    CHECK(run({"resume", path() / "a", "--until", until}).digest() ==
          train("unbroken",
                {"--set", "epochs=100000000", "--set", "snapshot.every=100000", "--until", until})
              .digest());
    CHECK(run({"replay", path() / "a", "--from", "0"}).number("/verified_steps") ==
          std::stoll(until));
  }
};

TEST_CASE_FIXTURE(Images,
                  "a run learns, and its digest follows the seed and nothing of the machine") {
  const Finished first = train("a");
  CHECK(first.exit_code == 0);
  CHECK(first.text("/status") == "ok");
  CHECK(first.number("/step") == kStepsInRun);
  CHECK(first.json["metrics"]["val_accuracy"].get<double>() > 0.9);
  CHECK(first.json["ms_per_step"].get<double>() > 0);
  CHECK(train("seed", {"--set", "seed=12"}).digest() != first.digest());
  CHECK(train("cadence", {"--set", "snapshot.every=7"}).digest() == first.digest());
  for (const Isa isa : available_isas()) {
    for (const std::string threads : {"1", "2", "5"}) {
      const std::string name(name_of(isa));
      CHECK(train(name + threads, {"--isa", name, "--threads", threads}).digest() ==
            first.digest());
    }
  }
}

TEST_CASE_FIXTURE(Images,
                  "stopped anywhere and resumed, a run has the unbroken one's digest and metrics") {
  const Finished unbroken = train("unbroken");
  const Finished second_epoch = train("second", {"--until", "26"});
  // The start, mid-epoch, the drain, before and after the short batch, the next epoch, the end.
  for (const int stop : {0, 1, 5, 10, 11, 12, 13, 14, 24, kStepsInRun}) {
    const std::string name = std::to_string(stop);
    CAPTURE(name);
    const Finished stopped = train(name, {"--until", name});
    CHECK(stopped.number("/step") == stop);
    CHECK(run({"inspect", path() / "unbroken", "--step", name}).digest() == stopped.digest());
    if (stop < 26)
      CHECK(run({"resume", path() / name, "--until", "26"}).json["metrics"] ==
            second_epoch.json["metrics"]);
    const Finished resumed = run({"resume", path() / name, "--threads", "3"});
    CHECK(resumed.digest() == unbroken.digest());
    CHECK(resumed.json["metrics"] == unbroken.json["metrics"]);
    CHECK(resumed.json["loss"] == unbroken.json["loss"]);
    CHECK(run({"replay", path() / name, "--from", "0"}).number("/verified_steps") == kStepsInRun);
  }
}

TEST_CASE_FIXTURE(Images, "recorded on 8 threads, a run replays on 1 and on 3") {
  const Finished trained = train("a", {"--threads", "8", "--set", "model.layers.1.units=600"});
  for (const char* threads : {"1", "3"}) {
    const Finished replayed = run({"replay", path() / "a", "--from", "0", "--threads", threads});
    CHECK(replayed.number("/verified_steps") == kStepsInRun);
    CHECK(replayed.digest() == trained.digest());
  }
}

TEST_CASE_FIXTURE(Images, "an LMDB that was stopped after 37 batches of 10 goes on at record 370") {
  Members entries;
  for (int64_t i = 0; i < 1000; ++i) {
    entries.emplace_back(fmt::format("{:04}", i),
                         serialize_example({{"image", std::vector{static_cast<float>(i) / 1000}},
                                            {"label", std::vector{i % 4}}}));
  }
  write_lmdb(path() / "data/db", entries);
  Words options{"--set", "data={format='lmdb', files='db', pipeline=[{op='batch', size=10}]}",
                "--set", "validation.files=db",
                "--set", "epochs=1",
                "--set", "snapshot.every=1000"};
  const Finished unbroken = train("unbroken", options);
  options.insert(options.end(), {"--until", "37"});
  train("a", options);
  CHECK(run({"records", path() / "a", "--step", "37"}).number("/records/0/index") == 370);
  CHECK(run({"resume", path() / "a"}).digest() == unbroken.digest());
}

TEST_CASE_FIXTURE(Images, "SIGUSR1 saves, and SIGTERM saves and exits") {
  Program training(endless("1000000000"));
  wait_for_snapshots(1);
  training.send(SIGUSR1);
  wait_for_snapshots(2);
  CHECK_HAS(run({"resume", path() / "a"}).text("/message"), "another process is recording");
  training.send(SIGTERM);
  const Finished stopped = training.wait();
  CHECK(stopped.exit_code == 128 + SIGTERM);
  CHECK(stopped.text("/status") == "interrupted");
  CHECK(run({"inspect", path() / "a"}).digest() == stopped.digest());
  check_resumes_to_unbroken_digest();
}

TEST_CASE_FIXTURE(Images, "a run that is killed among its snapshots resumes exactly") {
  Program training(endless("3"));
  wait_for_snapshots(6);
  CHECK(run({"replay", path() / "a", "--from", "0", "--to", "9"}).number("/verified_steps") == 9);
  training.send(SIGKILL);
  CHECK(training.wait().exit_code == -SIGKILL);
  check_resumes_to_unbroken_digest();
}

TEST_CASE_FIXTURE(Images, "a run and its data can be moved, and resume remembers where to") {
  const Finished unbroken = train("unbroken");
  train("a", {"--until", "5"});
  const Path moved = path() / "donn\u00e9es [new] *";
  std::filesystem::rename(path() / "data", moved);
  std::filesystem::rename(path() / "a", path() / "b");
  CHECK_HAS(run({"resume", path() / "b"}).text("/message"), "--data");
  CHECK(run({"resume", path() / "b", "--data", moved, "--until", "9"}).exit_code == 0);
  CHECK(run({"resume", path() / "b"}).digest() == unbroken.digest());
}

TEST_CASE_FIXTURE(Images, "inspect lists the snapshots, and reads one without its run") {
  const Finished trained = train("a", {"--until", "25"});
  run({"pin", path() / "a", "--step", "10"});
  CHECK_HAS(plain({"inspect", path() / "a"}).out, " kB  pinned\n         20 ");
  const Finished listed = run({"inspect", path() / "a"});
  for (const auto& snapshot : listed.json["snapshots"])
    CHECK(snapshot["pinned"] == (snapshot["step"] == 10));
  CHECK(listed.json["metrics"] == trained.json["metrics"]);
  REQUIRE(listed.json["snapshots"].size() == 4);
  CHECK(listed.number("/snapshots/1/step") == 10);
  const Path last = path() / "a" / listed.text("/snapshots/3/path");
  CHECK(listed.number("/snapshots/3/bytes") == std::filesystem::file_size(last));
  std::filesystem::rename(last, path() / "alone");
  CHECK(run({"inspect", path() / "alone"}).digest() == trained.digest());
  CHECK_HAS(plain({"inspect", path() / "alone"}).out, "model/hidden.weight");
}

}  // namespace
}  // namespace trainback::testing
