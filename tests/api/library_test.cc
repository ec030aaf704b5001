// The engine with a layer or a stage of a user's own, through the examples.
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

struct Extended : Scratch {
  std::string run_file = write_image_run(path() / "data");
  std::string folder = path() / "run";

  void edit(std::string_view old_text, std::string_view new_text) const {
    std::string text = contents_of(run_file);
    overwrite(run_file, text.replace(text.find(old_text), old_text.size(), new_text));
  }
  void add_own_layer() const {
    edit(R"(, activation = "relu" },)", R"(}, { type = "leaky_relu", slope = 0 },)");
  }
  Finished start(const char* program) const { return Program({program, run_file, folder}).wait(); }
  Finished command(Words words, const char* program) const {
    words.insert(words.begin(), TRAINBACK_PROGRAM);
    words.insert(words.end(), {"--json", "--", program, run_file, folder});
    Finished finished = Program(words).wait();
    finished.json = nlohmann::json::parse(finished.out);
    return finished;
  }
};

TEST_CASE_FIXTURE(Extended, "a user's layer has the bits of the built-in one that it imitates") {
  const std::string built_in = run({"train", run_file, "--out", path() / "relu"}).digest();
  add_own_layer();
  const std::string ending = "ok at state 39, digest " + built_in + "\n";
  CHECK(start(CUSTOM_LAYER_PROGRAM).out == ending);

  const Finished replayed = command({"replay", folder, "--from", "0"}, CUSTOM_LAYER_PROGRAM);
  CHECK(replayed.digest() == built_in);
  CHECK(replayed.number("/verified_steps") == 39);

  const std::string newest = run({"inspect", folder}).json.at("snapshots").back().at("path");
  flip_byte(Path(folder) / newest, 100);
  const Finished resumed = start(CUSTOM_LAYER_PROGRAM);
  CHECK(resumed.out == ending);
  CHECK_HAS(resumed.log, Path(newest).filename().string());
}

TEST_CASE_FIXTURE(Extended, "a user's random stage changes the run, and replays") {
  const std::string without = run({"train", run_file, "--out", path() / "plain"}).digest();
  edit(R"({ op = "batch")", R"({ op = "add_noise", field = "image", std = 0.1 }, { op = "batch")");
  const std::string trained = start(CUSTOM_STAGE_PROGRAM).out;
  const Finished replayed = command({"replay", folder, "--from", "0"}, CUSTOM_STAGE_PROGRAM);
  CHECK(replayed.number("/verified_steps") == 39);
  CHECK(trained == "ok, with the digest " + replayed.digest() + "\n");
  CHECK(replayed.digest() != without);
}

TEST_CASE_FIXTURE(Extended, "an extended engine does not go on with other settings or other data") {
  add_own_layer();
  REQUIRE(start(CUSTOM_LAYER_PROGRAM).exit_code == 0);
  const Hash128 recorded = hash_of_folder(folder);

  edit("slope = 0", "slope = 0.5");
  CHECK_HAS(start(CUSTOM_LAYER_PROGRAM).log, "the run file changed");
  edit("slope = 0.5", "slope = 0");
  flip_byte(path() / "data/train-3.tfrecord", 30);
  CHECK_HAS(start(CUSTOM_LAYER_PROGRAM).log, "train-3.tfrecord");
  CHECK(hash_of_folder(folder) == recorded);
}

TEST_CASE_FIXTURE(Extended,
                  "an extended engine's failure is bundled, and replays without its run") {
  write_image_run(path() / "data", [](int shard, int index, Features& features) {
    if (shard == 2 && index == 49) features["image"] = "short";
  });
  add_own_layer();
  REQUIRE(start(CUSTOM_LAYER_PROGRAM).exit_code == 1);
  const std::string bundle = path() / "failure.tbk";
  const Finished bundled = command({"bundle", folder, "-o", bundle}, CUSTOM_LAYER_PROGRAM);
  REQUIRE_MESSAGE(bundled.exit_code == 0, bundled.out);
  std::filesystem::remove_all(folder);
  std::filesystem::remove(path() / "data/train-2.tfrecord");
  const Finished replayed = command({"replay", bundle}, CUSTOM_LAYER_PROGRAM);
  CHECK(replayed.text("/reproduced") == "identical");
  CHECK(replayed.number("/failure/records/0/index") == 49);
}

}  // namespace
}  // namespace trainback::testing
