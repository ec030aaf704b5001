// fork, and diff and bisect on what it and other changes make.
#include "engine/train/trainer.h"
#include "replay/record/recorder.h"
#include "replay/verify/replayer.h"
#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

struct TwoRuns : PlantedRun {
  std::string other = path() / "other";

  Finished fork(int64_t at, Words options = {}) const {
    options.insert(options.begin(), {"fork", folder, "--at", std::to_string(at), "--out", other});
    return run(options);
  }
  static nlohmann::json batch(const std::string& of, int64_t step) {
    return run({"records", of, "--step", std::to_string(step)}).json["records"];
  }
};

TEST_CASE_FIXTURE(TwoRuns, "a fork with no change has its parent's digests, and stands alone") {
  const Finished parent = train();
  const Hash128 before = hash_of_folder(folder);
  CHECK(fork(17).digest() == run({"inspect", folder, "--step", "17"}).digest());
  CHECK(hash_of_folder(folder) == before);
  CHECK(run({"replay", other}).exit_code == 0);
  const std::string moved = path() / "moved";
  std::filesystem::rename(folder, moved);
  CHECK(run({"resume", other}).digest() == parent.digest());
  CHECK(run({"replay", other, "--from", "0"}).number("/verified_steps") == kStepsInRun - 17);
  CHECK(run({"verify", other}).exit_code == 0);
  CHECK(run({"inspect", other}).json["environment"]["fork.parent"] == folder);
  const Finished same = run({"bisect", moved, other});
  CHECK(same.exit_code == 0);
  CHECK(same.number("/step") == kStepsInRun);
}

TEST_CASE_FIXTURE(TwoRuns, "a fork that skips the bad record trains to the end") {
  const int64_t step = train_into_shape_error().number("/step");
  CHECK(fork(step, {"--skip-record", "absent.tfrecord:1"}).exit_code == 2);
  CHECK(fork(step + 1).exit_code == 2);
  CHECK_FALSE(path_exists(other));
  fork(step, {"--skip-record", (data / kBadFile).string() + ":43"});
  const Finished resumed = run({"resume", other});
  CHECK(resumed.exit_code == 0);
  CHECK(resumed.number("/step") == kStepsInRun);
  CHECK(batch(other, step).size() == batch(folder, step).size() - 1);
  CHECK(run({"replay", other, "--from", std::to_string(step)}).text("/reproduced") == "identical");
}

TEST_CASE_FIXTURE(TwoRuns, "with its record mended, a run goes on in the fork that resume names") {
  const int64_t step = train_into_shape_error().number("/step");
  write_image_run(data);
  CHECK_HAS(run({"resume", folder}).text("/message"),
            fmt::format("trainback fork {} --at {} --out DIR", folder, step));
  CHECK_HAS(fork(step).log, "other data than its parent had");
  CHECK(run({"resume", other}).digest() == train_in(path() / "clean").digest());
}

TEST_CASE_FIXTURE(TwoRuns, "skipped steps take their batches with them, over an epoch's end too") {
  train();
  CHECK(fork(10, {"--skip-steps", "9..10"}).exit_code == 2);
  fork(10, {"--skip-steps", "11..13", "--skip-steps", "20..21", "--skip-steps", "12..14"});
  CHECK(run({"resume", other}).number("/step") == kStepsInRun - 6);
  CHECK(batch(other, 10) == batch(folder, 10));
  CHECK(batch(other, 11) == batch(folder, 15));
  CHECK(batch(other, 15) == batch(folder, 19));
  CHECK(batch(other, 16) == batch(folder, 22));
  CHECK(run({"bisect", folder, other}).number("/step") == 12);
  const std::string file = path() / "skips.tbk";
  run({"bundle", other, "-o", file, "--from", "10", "--to", "20"});
  CHECK(run({"replay", file}).digest() == run({"inspect", other, "--step", "20"}).digest());
}

TEST_CASE_FIXTURE(TwoRuns, "a changed setting is the cause, from the step at which it acts") {
  train();
  CHECK_HAS(fork(14, {"--set", "model.layers.1.units=5"}).text("/message"), "hidden.weight");
  fork(14, {"--set", "optimizer.lr=0.01"});
  run({"resume", other});
  for (const char* command : {"bisect", "diff"}) {
    const Finished found = run({command, folder, other});
    CHECK(found.exit_code == 1);
    CHECK(found.number("/step") == 15);
    CHECK(found.text("/cause") == "configuration");
    CHECK_HAS(found.text("/message"), "optimizer.lr is 0.02 in one and 0.01 in the other");
    CHECK(found.json["differs"] == nlohmann::json{"model/hidden.bias", "model/hidden.weight",
                                                  "model/logits.bias", "model/logits.weight"});
  }
  CHECK(run({"diff", folder, other, "--step", "14"}).exit_code == 0);
  const Finished later = run({"diff", folder + "/snapshots/000000000020.tbs", other});
  CHECK(later.number("/step") == 20);
  CHECK_HAS(later.json["differs"].dump(), "optimizer/exp_avg/hidden.bias");
}

TEST_CASE_FIXTURE(TwoRuns, "a fork may add to the state") {
  train({"--set", "optimizer={type='sgd', lr=0.1}", "--until", "5"});
  CHECK_HAS(fork(5, {"--set", "optimizer.momentum=0.9"}).log, "momentum_buffer/hidden.bias");
  CHECK(run({"resume", other}).exit_code == 0);
}

TEST_CASE_FIXTURE(TwoRuns, "one byte of one record is bisected to its step and named") {
  const PlantedRun planted;
  const int64_t step = planted.train_into_shape_error().number("/step");
  train();
  const Tamper one_byte = [](int shard, int index, Features& features) {
    if (shard == kBadShard && index == kBadIndex) std::get<std::string>(features["image"])[7] ^= 1;
  };
  std::string second = other;
  SUBCASE("in a copy of the data") {
    run({"train", write_image_run(path() / "copy", one_byte), "--out", other});
  }
  SUBCASE("in the data itself, so that the first run no longer replays") {
    write_image_run(data, one_byte);
    train_in(other);
  }
  SUBCASE("where it fails the step") { second = planted.folder; }
  const Finished found = run({"bisect", folder, second});
  CHECK(found.exit_code == 1);
  CHECK(found.number("/step") == step + 1);
  CHECK(found.text("/cause") == "data");
  CHECK(found.text("/records/0/file") == kBadFile);
  CHECK(found.number("/records/0/index") == kBadIndex);
}

// As faulty memory would, it flips a bit that no replay flips again.
struct Flipping : Trainer {
  using Trainer::Trainer;
  StepReport step() override {
    if (optimizer().steps() == 23) {
      State state = capture();
      state.own_all();
      const_cast<std::byte&>(state.at("model/hidden.weight").bytes[41]) ^= std::byte{1};
      restore(state);
    }
    return Trainer::step();
  }
};

TEST_CASE_FIXTURE(TwoRuns, "one bit of one weight is bisected to its step") {
  train();
  const RunInfo info = RunFolder(folder).info();
  Flipping trainer(RunFile::load(run_file), data);
  trainer.initialize();
  Recorder recorder(RunWriter::create(other, info, info.run_file), trainer, {.cadence = {10}});
  drive(recorder, trainer);
  const Finished found = run({"bisect", folder, other});
  CHECK(found.number("/step") == 24);
  CHECK(found.text("/cause") == "arithmetic");
  CHECK_HAS(found.log, "other does not repeat itself");
  CHECK(found.number("/compared_step") == 30);
  CHECK_HAS(found.json["differs"].dump(), "model/hidden.weight");
}

TEST_CASE_FIXTURE(TwoRuns, "diff tells a full restore from one with the optimizer reset") {
  train({"--until", "20"});
  const RunFolder parent(folder);
  const State first = read_snapshot(parent.snapshot_file(0)).state;
  const auto diff_after_restore = [&](const std::string& reset) {
    Snapshot snapshot = read_snapshot(parent.snapshot_file(20));
    State restored;
    for (const auto& [name, entry] : snapshot.state.entries()) {
      restored.add(name, name.starts_with(reset) ? first.at(name) : entry);
    }
    Trainer trainer(RunFile::load(run_file), data);
    trainer.restore(restored);
    snapshot.state = trainer.capture();
    write_snapshot(path() / "restored.tbs", snapshot);
    return run({"diff", parent.snapshot_file(20), path() / "restored.tbs"});
  };
  CHECK(diff_after_restore("nothing").exit_code == 0);
  const Finished reset = diff_after_restore("optimizer/");
  CHECK(reset.exit_code == 1);
  CHECK(reset.json["differs"].size() == 9);  // Two moments of four parameters, and the count.
  for (const auto& name : reset.json["differs"])
    CHECK(name.get<std::string>().starts_with("optimizer/"));
}

TEST_CASE_FIXTURE(TwoRuns, "another seed shows at state 0") {
  train({"--until", "3"});
  train_in(other, {"--until", "2", "--set", "seed=12"});
  const Finished found = run({"bisect", folder, other});
  CHECK(found.number("/step") == 0);
  CHECK_HAS(found.text("/message"), "seed is 11 in one and 12 in the other");
}

}  // namespace
}  // namespace trainback::testing
