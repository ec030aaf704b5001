#include "snapshot/run/run_folder.h"
#include "tests/support/formats.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

// Three bad records: a label out of range, a short image, and a flipped byte.
struct Spoiled : Scratch {
  std::string run_file = write_image_run(path(), [](int shard, int index, Features& features) {
    if (shard == 1 && index == 20) features["label"] = std::vector<int64_t>{4};
    if (shard == 2 && index == 49) features["image"] = "short";
  });
  std::string corrupt = path() / "train-3.tfrecord";
  std::string folder = path() / "run";

  Spoiled() { flip_byte(corrupt, offset_of(corrupt, 7) + 20); }
};

TEST_CASE_FIXTURE(Spoiled, "records counts files, and shows their fields") {
  const Finished sound = run({"records", path() / "train-0.tfrecord", path() / "train-2.tfrecord"});
  CHECK(sound.exit_code == 0);
  CHECK(sound.number("/count") == 100);
  CHECK_HAS(plain({"records", path() / "train-0.tfrecord"}).out, "bytes[36]");
  const Finished damaged = run({"records", corrupt});
  CHECK(damaged.exit_code == 1);
  CHECK(damaged.number("/bad/0/offset") == offset_of(corrupt, 7));
  overwrite(path() / "noise", raw<int64_t>({-7, 0}));
  CHECK_HAS(run({"records", path() / "noise"}).text("/message"), "cannot tell what");
}

TEST_CASE_FIXTURE(Spoiled, "records lists every record that would fail a step") {
  const Finished checked = run({"records", run_file});
  CHECK(checked.exit_code == 1);
  CHECK(checked.number("/count") == 250);
  std::string found;
  for (const nlohmann::json& bad : checked.json["bad"])
    found += fmt::format("{} {} {}; ", bad.value("file", ""), bad.value("index", 0),
                         bad.value("kind", ""));
  CHECK(found == "train-1.tfrecord 20 data; train-2.tfrecord 49 shape; train-3.tfrecord 7 data; ");
}

TEST_CASE_FIXTURE(Spoiled, "records lists the batch of a step") {
  const Finished failed = run({"train", run_file, "--out", folder});
  const Finished batch = run({"records", folder, "--step", std::to_string(failed.number("/step"))});
  CHECK(batch.json["records"].size() == 16);
  CHECK(std::ranges::count(batch.json["records"], failed.json["failure"]["records"][0]) == 1);
  CHECK(batch.exit_code == 1);
  CHECK_HAS(run({"records", folder}).text("/message"), "--step T");
}

TEST_CASE_FIXTURE(Spoiled,
                  "skipped records are counted and journaled, and the run replays exactly") {
  const std::string skip = "data.on_bad_record=skip";
  const Finished whole = run({"train", run_file, "--out", path() / "whole", "--set", skip});
  CHECK(whole.number("/metrics/skipped_records") == 9);
  const Finished stopped = run({"train", run_file, "--out", path() / "stopped"});
  CHECK_HAS(whole.log, "skipped is " + stopped.text("/failure/records/0/file"));
  CHECK_HAS(whole.log, stopped.text("/failure/message"));
  run({"train", run_file, "--out", folder, "--set", skip, "--until", "17", "--threads", "1"});
  CHECK(run({"resume", folder}).digest() == whole.digest());
  CHECK(run({"replay", folder, "--from", "0"}).text("/reproduced") == "identical");
  size_t journaled = 0;
  for (const auto& [step, entry] : RunFolder(folder).journal().read(0, kStepsInEpoch).steps) {
    if (entry.skipped.empty()) continue;
    journaled += entry.skipped.size();
    CHECK(run({"records", folder, "--step", std::to_string(step)}).text("/skipped/0/file") ==
          entry.skipped[0].file);
  }
  CHECK(journaled == 3);
}

TEST_CASE_FIXTURE(Scratch, "a new run is refused if its layers would take padding for data") {
  const std::string run_file = write_padded_run(path());
  int runs = 0;
  const auto train = [&](const std::string& layer, const std::string& change = "seed=0") {
    return run({"train", run_file, "--out", path() / std::to_string(runs++), "--until", "1",
                "--set", "data.pipeline.0.field=['ids', 'tags']", "--set",
                "data.pipeline.0.length=5", "--set",
                "model.layers=[{type='embedding', vocabulary=12, width=2}, " + layer + "]", "--set",
                change});
  };
  const std::string attention = "{type='attention', heads=1}";
  CHECK(train(attention, "model.sees_padding=true").text("/status") == "ok");
  CHECK(train(attention, "edition=1").text("/status") == "ok");
  CHECK(train("{type='attention', heads=1, causal=true}").text("/status") == "ok");
  CHECK(train("{type='batch_norm', frozen=true}").text("/status") == "ok");
  CHECK_HAS(train(attention).text("/message"), "attention_0 would attend to the padding");
  CHECK_HAS(train("{type='batch_norm'}").text("/message"), "batch_norm_0 would count the padding");
  CHECK(run({"resume", path() / "1"}).text("/status") == "ok");
  CHECK_HAS(run({"fork", path() / "1", "--at", "1", "--out", path() / "fork", "--set", "edition=2"})
                .text("/message"),
            "sees_padding = true");
}

TEST_CASE_FIXTURE(Scratch,
                  "arrays that moved are found with --data, and a changed label file is named") {
  std::filesystem::create_directory(path() / "old");
  overwrite(path() / "old/x.npy", npy("<f4", "4, 1", raw<float>({1, 2, 3, 4})));
  overwrite(path() / "old/y.npy", npy("|u1", "4,", raw<uint8_t>({0, 0, 1, 1})));
  overwrite(path() / "old/run.toml", R"(epochs = 3
data = { format = "npy", files = { x = "x.npy", y = "y.npy" }, pipeline = [{ op = "batch", size = 2 }] }
model = { input = "x", target = "y", loss = "cross_entropy", layers = [{ type = "dense", units = 2 }] }
optimizer = { type = "sgd", lr = 0.1 })");
  const std::string whole = run({"train", path() / "old/run.toml", "--out", path() / "a"}).digest();
  run({"train", path() / "old/run.toml", "--out", path() / "b", "--until", "3"});
  std::filesystem::rename(path() / "old", path() / "new");
  CHECK(run({"resume", path() / "b", "--data", path() / "new"}).digest() == whole);
  overwrite(path() / "new/y.npy", npy("|u1", "4,", raw<uint8_t>({0, 1, 1, 1})));
  CHECK_HAS(run({"resume", path() / "b"}).text("/message"), "y.npy has other content");
}

}  // namespace
}  // namespace trainback::testing
