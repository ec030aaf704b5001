#include <cmath>

#include "tests/support/formats.h"
#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

struct Planted : PlantedRun {
  // Returns the failure as one line.
  std::string check_reproduces(const Finished& failed) const {
    CHECK(failed.exit_code == 1);
    CHECK(failed.text("/status") == "failed");
    const int64_t step = failed.number("/step");
    CHECK(failed.number("/failure/step") == step);
    const Hash128 before = hash_of_folder(folder);
    for (const bool from_start : {false, true}) {
      const Finished again = from_start ? run({"replay", folder, "--from", "0", "--isa", "scalar"})
                                        : run({"replay", folder});
      CHECK(again.exit_code == 1);
      CHECK(again.text("/reproduced") == "identical");
      CHECK(again.number("/verified_steps") == (from_start ? step : 0));
      CHECK(again.json["failure"] == failed.json["failure"]);
      CHECK(again.digest() == failed.digest());
    }
    CHECK(run({"replay", folder, "--to", std::to_string(step)}).exit_code == 0);
    CHECK(run({"inspect", folder}).json["failure"] == failed.json["failure"]);
    CHECK(hash_of_folder(folder) == before);
    CHECK(run({"resume", folder}).json["failure"] == failed.json["failure"]);
    return fmt::format("{} in {}: {} / {}", failed.text("/failure/kind"),
                       failed.text("/failure/where"), failed.text("/failure/expected"),
                       failed.text("/failure/actual"));
  }
};

TEST_CASE_FIXTURE(Planted, "a record of the wrong shape is named and reproduced") {
  write_image_run(data, change("image", std::string(30, 'x')));
  const Finished failed = train();
  CHECK(check_reproduces(failed) == "shape in pipeline[4] reshape(image): 36 values / 30 values");
  check_blames_the_record(failed.json["failure"]["records"]);
  CHECK_HAS(failed.log, "trainback replay " + folder);

  // The failing step left the state as a run on clean data has it.
  const Planted clean;
  CHECK(clean.train({"--until", std::to_string(failed.number("/step"))}).digest() ==
        failed.digest());
}

TEST_CASE_FIXTURE(Planted, "one image of 4 channels, after step 1,000, is named with both shapes") {
  Members images;
  for (int i = 0; i < 2500; ++i) {
    const int channels = i == 2222 ? 4 : 3;
    // A Caffe Datum of 2 x 2 pixels, with the label 1.
    images.emplace_back(fmt::format("{:04}", i),
                        fmt::format("\x08{:c}\x10\x02\x18\x02\x22{:c}{}\x28\x01", channels,
                                    4 * channels, std::string(4 * channels, '\1')));
  }
  write_lmdb(data / "db", images);
  const Finished failed =
      train({"--set", "data={format='lmdb', files='db', pipeline=[{op='batch', size=2}]}", "--set",
             "validation.files=db", "--set", "snapshot.every=500"});
  CHECK_HAS(check_reproduces(failed), "[2, 2, 3] / float32[2, 2, 4]");
  CHECK(failed.number("/step") == 1111);
  CHECK(failed.json["failure"]["records"].size() == 1);
  CHECK(failed.number("/failure/records/0/index") == 2222);
}

TEST_CASE_FIXTURE(Planted, "a label out of range is named and reproduced") {
  write_image_run(data, change("label", std::vector<int64_t>{4}));
  const Finished failed = train();
  CHECK(check_reproduces(failed) ==
        "data in loss cross_entropy(label): a whole number from 0 to 3 / 4");
  check_blames_the_record(failed.json["failure"]["records"]);
}

TEST_CASE_FIXTURE(Planted, "a flipped byte is named and reproduced") {
  flip_byte(data / kBadFile, offset_of(data / kBadFile, kBadIndex) + 40);
  const Finished failed = train();
  CHECK_HAS(check_reproduces(failed), "data in source tfrecord: CRC ");
  check_blames_the_record(failed.json["failure"]["records"]);
}

TEST_CASE_FIXTURE(Planted, "a bad validation record fails the step that ends the epoch") {
  write_image_run(data, change("label", std::vector<int64_t>{-1}, kShards));
  const Finished failed = train();
  CHECK_HAS(check_reproduces(failed), "data in validation loss");
  CHECK(failed.number("/step") == kStepsInEpoch - 1);
  CHECK(failed.text("/failure/records/0/file") == "test.tfrecord");
}

TEST_CASE_FIXTURE(Planted, "a NaN in a record is traced to it") {
  write_image_run(data, [](int shard, int index, Features& features) {
    features["x"] = std::vector{1.0F, shard == kBadShard && index == kBadIndex ? NAN : 0.0F};
  });
  const Finished failed = train({"--set", "model.input=x"});
  CHECK(check_reproduces(failed) == "nonfinite in input batch/x: a finite number / nan");
  check_blames_the_record(failed.json["failure"]["records"]);
}

TEST_CASE_FIXTURE(Planted, "an overflow blames no record, and --set tries a fix") {
  const Finished failed = train({"--set", "optimizer={type='sgd', lr=1e6, weight_decay=1e34}"});
  CHECK_HAS(check_reproduces(failed), "nonfinite in optimizer sgd(logits.weight)");
  CHECK(failed.json["failure"]["records"].empty());
  const Finished fixed = run({"replay", folder, "--set", "optimizer.weight_decay=0"});
  CHECK(fixed.exit_code == 0);
  CHECK(fixed.text("/reproduced") == "no");
  CHECK_HAS(fixed.log, "cannot verify");
  CHECK(run({"replay", folder, "--set", "optimizer.lr=2e6"}).text("/reproduced") == "same_failure");
}

TEST_CASE_FIXTURE(Planted, "a record that changed after recording is found at its step") {
  const Planted probe;
  write_image_run(probe.data, change("label", std::vector<int64_t>{9}));
  const int64_t step = probe.train().number("/step");

  train({"--until", std::to_string(kStepsInEpoch)});
  write_image_run(data, change("image", std::string(36, 'x')));
  for (const Finished& replayed :
       {run({"replay", folder, "--from", "0"}), run({"replay", folder})}) {
    CHECK(replayed.exit_code == 3);
    CHECK(replayed.text("/status") == "diverged");
    CHECK(replayed.text("/reproduced") == "no");
    CHECK(replayed.number("/step") == step);
    CHECK(replayed.text("/divergence/cause") == "data");
    CHECK_HAS(replayed.text("/message"), fmt::format("the data changed at step {}", step));
    check_blames_the_record(replayed.json["divergence"]["records"]);
  }
  CHECK(run({"replay", folder, "--from", "0", "--to", std::to_string(step)}).exit_code == 0);
  const Finished resumed = run({"resume", folder});
  CHECK(resumed.exit_code == 2);
  CHECK_HAS(resumed.text("/message"), kBadFile + " has other content");
}

TEST_CASE_FIXTURE(Planted, "a bad record that was mended is changed data, not a fix") {
  write_image_run(data, change("label", std::vector<int64_t>{4}));
  const int64_t step = train().number("/step");
  write_image_run(data);
  const Finished replayed = run({"replay", folder});
  CHECK(replayed.exit_code == 3);
  CHECK(replayed.number("/step") == step);
}

TEST_CASE_FIXTURE(Planted, "an appended record or a new file is named, and replay claims nothing") {
  train({"--until", "2"});
  const std::string whole = contents_of(data / kBadFile);
  overwrite(data / kBadFile, whole + whole.substr(0, offset_of(data / kBadFile, 1)));
  const Finished appended = run({"replay", folder, "--from", "0"});
  CHECK(appended.exit_code == 3);
  CHECK_HAS(appended.text("/message"), kBadFile + " had ");
  overwrite(data / "train-9.tfrecord", whole);
  const Finished added = run({"replay", folder});
  CHECK(added.exit_code == 3);
  CHECK_HAS(added.text("/message"), "train-9.tfrecord is new");
}

TEST_CASE_FIXTURE(Planted, "a file's name stays text in the terminal and in JSON") {
  write_image_run(data, change("label", std::vector<int64_t>{4}));
  std::filesystem::rename(data / kBadFile, data / "train-2\x1b[2J\xff.tfrecord");
  const Finished failed = train();
  CHECK_HAS(failed.log, "train-2\\x1b[2J\\xff.tfrecord");
  CHECK((failed.out + failed.log).find('\x1b') == std::string::npos);
}

}  // namespace
}  // namespace trainback::testing
