#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "engine/model/safetensors.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

struct Images : Scratch {
  std::string run_file = write_image_run(path());
  std::string folder = path() / "runs/a";

  std::string refusal(Words options) const {
    options.insert(options.begin(), {"train", run_file, "--out", folder});
    const Finished refused = run(options);
    CHECK(refused.exit_code == 2);
    CHECK(refused.text("/status") == "error");
    CHECK(!path_exists(path() / "runs"));
    return refused.text("/message");
  }

  void edit(const std::string& from, const std::string& to) const {
    std::string text = contents_of(run_file);
    overwrite(run_file, text.replace(text.find(from), from.size(), to));
  }
};

TEST_CASE_FIXTURE(Images, "a wrong call exits 2 with the cause, and leaves nothing behind") {
  CHECK_HAS(refusal({"--set", "data.files=['train-0.tfrecord', 'gone']"}),
            "there is no file \"gone\"");
  CHECK_HAS(refusal({"--set", "validation.files=none-*"}), "no file matches \"none-*\"");
  CHECK_HAS(refusal({"--set", "model.layers.0={type='dropout', rate=0}"}),
            "is a flatten layer missing");
  CHECK_HAS(refusal({"--set", "data.files=run.toml"}), "this is no TFRecord file");
  CHECK_HAS(refusal({"--set", "validation.files=run.toml"}), "this is no TFRecord file");
  CHECK_HAS(refusal({"--set", "model.init=run.toml"}), "not a usable safetensors file");
  CHECK_HAS(refusal({"--until", "-1"}), "--until");
  CHECK_HAS(refusal({"--threads", "0"}), "--threads takes a number from 1");
  CHECK_HAS(refusal({"--isa", "mmx"}), "unknown instruction set");
  CHECK_HAS(refusal({"--device", "tpu"}), "--device takes cpu or cuda");
  CHECK_HAS(refusal({"--frobnicate"}), "trainback train --help");
  CHECK_HAS(refusal({"--data"}), "--data needs a value, and got \"--json\"");
  CHECK_HAS(run({"trian"}).text("/message"), "there is no command \"trian\"");
  edit("units = 24", "unit = 24");
  CHECK_HAS(refusal({}), "run.toml:26: unknown key model.layers.1.unit; did you mean \"units\"?");
  std::filesystem::remove(run_file);
  CHECK_HAS(refusal({}), "run.toml: No such file");
  CHECK_HAS(run({"replay", folder}).text("/message"), "no such folder");
  CHECK_HAS(run({"resume", path()}).text("/message"), "is not a run");
  CHECK(plain({}).exit_code == 2);
}

TEST_CASE_FIXTURE(Images, "train refuses a folder that holds a run, and points to resume") {
  run({"train", run_file, "--out", folder, "--until", "3"});
  const Hash128 before = hash_of_folder(folder);
  const Finished refused = plain({"train", run_file, "--out", folder});
  CHECK(refused.exit_code == 2);
  CHECK(refused.out.empty());
  CHECK_HAS(refused.log, "trainback resume " + folder);
  CHECK_HAS(run({"resume", folder, "--until", "2"}).text("/message"), "already at state 3");
  CHECK(hash_of_folder(folder) == before);
}

TEST_CASE_FIXTURE(Images, "a command that is given the wrong thing says what it takes") {
  const auto message = [](const Words& words) {
    const Finished refused = run(words);
    CHECK(refused.exit_code == 2);
    return refused.text("/message");
  };
  const std::string bundle = path() / "a.tbk";
  run({"train", run_file, "--out", folder, "--until", "3"});
  run({"bundle", folder, "-o", bundle});
  for (const char* command : {"replay", "inspect", "resume"}) {
    CHECK_HAS(message({command, run_file}), "`trainback train " + run_file + " --out DIR`");
  }
  CHECK_HAS(message({"resume", bundle}), "takes a run's folder");
  CHECK_HAS(message({"replay", folder, "python", "train.py"}),
            "\"python train.py\". A program goes after --");
  CHECK_HAS(message({"report", folder, "-o", path() / "a.csv"}), "--csv FILE");
  CHECK_HAS(message({"fork", folder, "--out", path() / "b"}), "--at is required");
  CHECK_HAS(message({"fork", folder, "--at", "1", "--out", path() / "b", "--skip-record", "7"}),
            "FILE:INDEX");
}

TEST_CASE("--version has the versions of the format and of the numerics") {
  const Finished printed = plain({"--version"});
  CHECK(printed.exit_code == 0);
  CHECK(printed.out.starts_with("trainback "));
  CHECK(printed.out.ends_with(" (format 2, numerics 1)\n"));
}

TEST_CASE_FIXTURE(Images, "progress is plain lines in a log") {
  const Finished logged = plain({"train", run_file, "--out", folder});
  CHECK_HAS(logged.log, "epoch 3/3  step 39  accuracy");
  CHECK(logged.log.find_first_of("\r\x1b") == std::string::npos);
}

// A bare chroot has no pseudo-terminals.
bool can_open_terminal() { return Descriptor(::posix_openpt(O_RDWR | O_NOCTTY)).get() >= 0; }

TEST_CASE_FIXTURE(Images, "progress is a bar on a terminal" * doctest::skip(!can_open_terminal())) {
  const Descriptor terminal(::posix_openpt(O_RDWR | O_NOCTTY));
  REQUIRE(::unlockpt(terminal.get()) == 0);
  Program training(
      {"env", "TERM=xterm", TRAINBACK_PROGRAM, "train", run_file, "--out", path() / "b"},
      ::ptsname(terminal.get()));
  std::string shown;
  for (char letter = 0; ::read(terminal.get(), &letter, 1) == 1;) shown += letter;
  CHECK(training.wait().exit_code == 0);
  CHECK_HAS(shown, "\r[------------------------] step 1/39  loss ");
  CHECK_HAS(shown, "s left");
}

TEST_CASE_FIXTURE(Images, "export gives any state in PyTorch's shapes, and init starts from it") {
  run({"train", run_file, "--out", folder, "--set", "optimizer.average=0.5"});
  const Path file = path() / "a.safetensors";
  CHECK(run({"export", folder, "--step", "12", "-o", file, "--optimizer", "--batch"})
            .number("/step") == 12);
  const State tensors = read_safetensors(file);
  const auto type_of = [&](const std::string& name) {
    return describe(tensors.at(name).dtype, tensors.at(name).shape);
  };
  CHECK(type_of("hidden.weight") == "float32[24, 36]");
  CHECK(type_of("logits.weight.exp_avg_sq") == "float32[4, 24]");
  CHECK(type_of("batch.image") == "float32[8, 6, 6, 1]");
  CHECK(type_of("batch.label") == "int64[8]");

  const auto exported_weight = [&](Words options) {
    options.insert(options.end(), {"-o", path() / "b.safetensors"});
    CHECK(run(options).exit_code == 0);
    return hash128(read_safetensors(path() / "b.safetensors").at("hidden.weight").bytes);
  };
  CHECK(exported_weight({"export", folder, "--step", "12", "--average"}) ==
        hash128(tensors.at("hidden.weight.average").bytes));
  run({"train", run_file, "--out", path() / "tuned", "--until", "0", "--set",
       "model.init=a.safetensors"});
  CHECK_HAS(run({"train", run_file, "--out", path() / "c", "--set", "model.init=a.safetensors",
                 "--set", "model.layers.1.units=5"})
                .text("/message"),
            "hidden.weight is float32[24, 36], and the model needs floats of [5, 36]");
  std::filesystem::remove(file);  // The run no longer needs it.
  CHECK(exported_weight({"export", path() / "tuned"}) ==
        hash128(tensors.at("hidden.weight").bytes));
  CHECK_HAS(run({"export", folder, "--step", "40", "-o", file}).text("/message"),
            "ends at state 39");
}

TEST_CASE("selftest passes on this machine") {
  const Finished result = plain({"selftest", "--threads", "3"});
  CHECK_MESSAGE(result.exit_code == 0, result.out);
}

}  // namespace
}  // namespace trainback::testing
