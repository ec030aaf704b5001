// Every file of a run flipped, cut short and deleted. With TRAINBACK_SLOW_TESTS=1, at every byte.
#include <cstdlib>
#include <random>

#include "replay/record/recorder.h"
#include "replay/verify/replayer.h"
#include "snapshot/run/run_check.h"
#include "tests/support/disk.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

struct Harm {
  Path file;
  std::string what;
  std::optional<std::string> contents;
};

using Places = std::function<bool(const std::string& contents, size_t at)>;

void for_each_harm(const FolderImage& image, const Places& is_chosen,
                   const std::function<void(const Harm&)>& visit) {
  std::mt19937 random(1);
  for (const auto& [file, contents] : image) {
    visit({file, "deleted"});
    for (size_t at = 0; at < contents.size(); ++at) {
      if (!is_chosen(contents, at)) continue;
      std::string flipped = contents;
      flipped[at] = static_cast<char>(flipped[at] ^ (at % 2 == 0 ? 255 : 1 << random() % 8));
      visit({file, fmt::format("flipped at {}", at), flipped});
      if (at % 16 == 0) visit({file, fmt::format("cut at {}", at), contents.substr(0, at)});
    }
  }
}

void apply(const Harm& harm, FolderImage image, const Path& folder) {
  image.erase(harm.file);
  if (harm.contents) image[harm.file] = *harm.contents;
  replace_folder(folder, image);
}

bool is_sealed(const Path& file) {
  return file.extension() == ".tbs" || file.extension() == ".info" || file.extension() == ".toml";
}

struct Counter : Steppable {
  uint64_t count = 0;
  uint64_t sum = 0;
  uint64_t fails_at = 100;

  State capture() override {
    State state;
    state.put<uint64_t>("values", {count, sum});
    return state;
  }
  void restore(const State& state) override {
    count = state.vector<uint64_t>("values").at(0);
    sum = state.vector<uint64_t>("values").at(1);
  }
  bool finished() const override { return count == 110; }
  StepReport step() override {
    if (count == fails_at) return {.failure = Failure{.where = "counter"}, .state_intact = true};
    return {{.update = sum = sum * 31 + count++}};
  }
};

TEST_CASE("damage anywhere in a run gives the right state or an error") {
  const Scratch scratch;
  const Disk quick(scratch.path());
  const Path folder = scratch / "run";
  const auto record = [&](Counter counter) {
    Recorder recorder(RunFolder::holds_run(folder) ? RunWriter::open(folder)
                                                   : RunWriter::create(folder, {}, "a = 1"),
                      counter, {.cadence = {.every = 50}});
    return drive(recorder, counter);
  };
  Counter fixed;
  fixed.fails_at = -1;
  const auto at_failure = record({}).digest;
  FolderImage image = image_of(folder);
  {
    StepMarker marker(scratch / "marker", 100);
    marker.begin(100, {}, {});
    image["step.marker"] = contents_of(scratch / "marker");
  }
  const auto at_end = record(fixed).digest;
  REQUIRE(at_end != at_failure);

  const bool all = std::getenv("TRAINBACK_SLOW_TESTS") != nullptr;
  const auto is_chosen = [&](const std::string& contents, size_t at) {
    const bool is_marker = contents.starts_with("TRBKMRK");
    if (is_marker) return at < 160 && (all || at % 3 == 0);
    return all || at % 97 == 0 || (at % 4096 < (at < 8192 ? 152 : 24) && at % 3 == 0);
  };
  int trials = 0;
  for_each_harm(image, is_chosen, [&](const Harm& harm) {
    INFO(harm.file.string(), " ", harm.what);
    ++trials;
    apply(harm, image, folder);
    const RunCheck found = check_run(folder);
    if (is_sealed(harm.file) && (harm.contents || harm.file != "failure.info")) {
      REQUIRE(found.damage.size() == 1);
      CHECK(found.damage[0].file == harm.file);
    }
    const std::string replay_error = error_of([&] {
      Counter counter;
      Replayer replayer(RunFolder(folder), counter, {.to = 100});
      CHECK(drive(replayer, counter).digest == at_failure);
    });
    const std::string resume_error = error_of([&] { CHECK(record(fixed).digest == at_end); });
    if (harm.file.extension() == ".info") return;
    CHECK(replay_error == "no error");
    CHECK(resume_error == "no error");
    CHECK_NOTHROW(RunFolder(folder).journal().check());
  });
  MESSAGE(trials, " kinds of damage");
}

TEST_CASE("the commands name a damaged file, fall back, and repair") {
  const Scratch scratch;
  const std::string folder = scratch / "run";
  const std::string run_file = write_image_run(scratch / "data");
  const std::string whole = run({"train", run_file, "--out", scratch / "whole"}).digest();
  const std::string saved = run({"train", run_file, "--out", folder, "--until", "20"}).digest();
  CHECK(run({"verify", folder}).digest() == saved);
  CHECK(run({"verify", folder + "/snapshots/000000000020.tbs"}).exit_code == 0);
  FolderImage image = image_of(folder);
  image.erase("writer.lock");

  const auto is_chosen = [](const std::string&, size_t at) { return at == 16; };
  for_each_harm(image, is_chosen, [&](const Harm& harm) {
    const std::string name = harm.file.filename();
    INFO(name, " ", harm.what);
    apply(harm, image, folder);
    const Finished verified = run({"verify", folder});
    CHECK(verified.exit_code == 1);
    CHECK(verified.text("/damaged/0/path") == harm.file.string());

    const Finished resumed = run({"resume", folder});
    if (name == "run.info" || name == "run.toml") {
      CHECK(resumed.exit_code == 2);
      CHECK_HAS(resumed.text("/message"), name);
    } else {
      CHECK(resumed.digest() == whole);
      if (name == "000000000020.tbs" && harm.contents)
        CHECK_HAS(resumed.log, "an earlier snapshot");
    }
    if (name == "run.info") return;
    apply(harm, image, folder);
    CHECK(run({"verify", folder, "--repair"}).exit_code == 0);
    CHECK(run({"replay", folder, "--to", "20"}).digest() == saved);
  });
}

}  // namespace
}  // namespace trainback::testing
