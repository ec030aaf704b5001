// Real processes under mpirun. Skipped in a build without MPI.
#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "snapshot/run/run_check.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

const bool kNoMpi = mpi_launcher().empty();

Words under_mpirun(int processes, const Words& words) {
  // Shared memory alone, which spares each start a search for networks.
  Words all = mpi_launcher();
  all.insert(all.end(), {"-n", std::to_string(processes), TRAINBACK_PROGRAM});
  all.insert(all.end(), words.begin(), words.end());
  return all;
}

Finished run_on(int processes, Words words) {
  if (processes == 1) return run(words);
  words.emplace_back("--json");
  return Program(under_mpirun(processes, words)).wait();
}

// Batch norm, dropout and random stages. With 12 shards, a last batch of 8 leaves some empty.
struct Shared : Scratch {
  std::string folder = path() / "run";

  Words train(const Words& more, const Tamper& tamper = {}) const {
    const Path run_file = write_image_run(path() / "data", tamper);
    std::string text = contents_of(run_file);
    text.insert(text.find("  { type = \"flatten\""),
                "{ type = \"conv2d\", filters = 3, kernel = 3 }, { type = \"batch_norm\" },\n");
    text.insert(text.find("  { op = \"batch\""), "{ op = \"random_flip\", field = \"image\" },\n");
    overwrite(run_file, "shards = 8\n" + text);
    std::filesystem::remove_all(folder);
    Words words{"train", run_file, "--out", folder};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  void wait_for(const std::function<bool()>& condition) const {
    for (int tries = 0; !RunFolder::holds_run(folder) || !condition(); ++tries) {
      REQUIRE(tries < 120000);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  // Of the processes that mpirun has started, the last.
  static pid_t last_child_of(const Program& launcher) {
    pid_t last = 0;
    std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", launcher.id()));
    for (pid_t child = 0; children >> child;) last = child;
    REQUIRE(last > 0);
    return last;
  }
};

TEST_CASE_FIXTURE(Shared,
                  "each process knows how much of a batch is padding" * doctest::skip(kNoMpi)) {
  const auto digest_on = [&](int processes) {
    return run_on(processes, {"train", write_padded_run(path()), "--out",
                              folder + std::to_string(processes), "--set", "shards=2"})
        .digest();
  };
  CHECK(digest_on(2) == digest_on(1));
}

TEST_CASE_FIXTURE(Shared, "any number of processes has the bits of one" * doctest::skip(kNoMpi)) {
  const Finished alone = run_on(1, train({}));
  for (const int processes : {2, 3, 4, 8}) {
    CAPTURE(processes);
    const Finished shared = run_on(processes, train({}));
    INFO(shared.log);
    CHECK(shared.exit_code == 0);
    CHECK(shared.digest() == alone.digest());
    CHECK(shared.json["metrics"] == alone.json["metrics"]);
    CHECK(path_exists(Path(folder) / fmt::format("snapshots/000000000010.tbs.{}", processes - 1)));
    CHECK(run({"verify", folder}).exit_code == 0);
  }
  const Words ragged{"--set", "shards=13"};
  const std::string expected = run_on(1, train(ragged)).digest();
  CHECK(run_on(5, train(ragged)).digest() == expected);
}

TEST_CASE_FIXTURE(Shared,
                  "a run begun on 4 and resumed on 2 replays on 1" * doctest::skip(kNoMpi)) {
  CHECK(run_on(4, train({"--until", "17"})).number("/step") == 17);
  const Finished resumed = run_on(2, {"resume", folder});
  const Finished replayed = run({"replay", folder, "--from", "0"});
  CHECK(replayed.text("/reproduced") == "identical");
  CHECK(replayed.number("/verified_steps") == kStepsInRun);
  CHECK(replayed.digest() == resumed.digest());
}

TEST_CASE_FIXTURE(Shared,
                  "a failure on one process stops all, as it would one" * doctest::skip(kNoMpi)) {
  const Tamper spoil = [](int shard, int index, Features& features) {
    if (shard == 2 && index % 10 == 7) features["image"] = std::string(35, 'x');
  };
  const std::pair<std::string, Tamper> cases[] = {
      {"data.on_bad_record=skip", spoil}, {"optimizer.lr=1e30", {}}, {"epochs=3", spoil}};
  for (const auto& [setting, tamper] : cases) {
    const Finished alone = run_on(1, train({"--set", setting}, tamper));
    const Finished shared = run_on(4, train({"--set", setting}, tamper));
    INFO(shared.log);
    CHECK(shared.exit_code == alone.exit_code);
    CHECK(shared.digest() == alone.digest());
    CHECK(shared.json.value("failure", nlohmann::json()) ==
          alone.json.value("failure", nlohmann::json()));
  }
  const std::string bundle = path() / "bug.tbk";
  run({"bundle", folder, "-o", bundle});
  std::filesystem::remove_all(path() / "data");
  const Finished replayed = run({"replay", bundle});
  CHECK(replayed.text("/reproduced") == "identical");
  CHECK(replayed.text("/failure/records/0/file") == "train-2.tfrecord");
}

TEST_CASE_FIXTURE(Shared, "a wrong call is reported once" * doctest::skip(kNoMpi)) {
  const Finished crowded = run_on(3, train({"--set", "shards=2"}));
  CHECK(crowded.exit_code == 2);
  CHECK_HAS(crowded.text("/message"), "--set shards=3");
  CHECK_FALSE(path_exists(folder));
}

TEST_CASE_FIXTURE(Shared, "one process's death or signal ends all, and the run resumes" *
                              doctest::skip(kNoMpi)) {
  for (const int signal : {SIGKILL, SIGTERM}) {
    CAPTURE(signal);
    Program launcher(
        under_mpirun(4, train({"--set", "epochs=1000000", "--set", "snapshot.every=1"})));
    wait_for([&] { return RunFolder(folder).snapshots().size() >= 5; });
    const int64_t committed = RunFolder(folder).snapshots().back().step;
    const pid_t victim = last_child_of(launcher);
    wait_for([&] { return list_folder(folder + "/snapshots").back().ends_with(".partial"); });
    ::kill(victim, signal);
    const Finished ended = launcher.wait();
    CHECK(ended.exit_code == 128 + signal);
    if (signal == SIGTERM) CHECK_HAS(ended.out, "trainback resume");

    const RunCheck found = check_run(folder);
    CHECK(found.damage.empty());
    CHECK(found.whole.contains(committed));
    const std::string until = std::to_string(found.whole.rbegin()->first + 5);
    const std::string resumed = run_on(3, {"resume", folder, "--until", until}).digest();
    CHECK(resumed == run_on(1, train({"--set", "epochs=1000000", "--until", until})).digest());
  }
}

}  // namespace
}  // namespace trainback::testing
