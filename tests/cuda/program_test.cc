// --device cuda from the command line: on the emulator, and in the real program with no GPU.
#include "tests/support/program.h"
#include "tests/support/images.h"

namespace trainback::testing {
namespace {

Finished on_cuda(Words words) {
  words.insert(words.begin(), EMULATED_PROGRAM);
  words.insert(words.end(), {"--device", "cuda", "--json"});
  return Program(words).wait();
}

struct Images : Scratch {
  std::string run_file = write_image_run(path());
  std::string a = path() / "a";
  std::string b = path() / "b";
};

TEST_CASE_FIXTURE(Images, "a run recorded on one device is replayed and resumed on the other") {
  const std::string whole = run({"train", run_file, "--out", a}).digest();
  const Finished replayed = on_cuda({"replay", a, "--from", "0"});
  CHECK(replayed.digest() == whole);
  CHECK(replayed.number("/verified_steps") == kStepsInRun);

  CHECK(on_cuda({"train", run_file, "--out", b, "--until", "15"}).exit_code == 0);
  CHECK(run({"resume", b, "--until", "22"}).exit_code == 0);
  CHECK(on_cuda({"resume", b}).digest() == whole);
  CHECK(run({"replay", b, "--from", "0"}).number("/verified_steps") == kStepsInRun);
}

TEST_CASE_FIXTURE(Images, "both devices export the same file, and start from it alike") {
  REQUIRE(run({"train", run_file, "--out", a, "--until", "5"}).exit_code == 0);
  const auto exported = [&](const auto& runner) {
    std::filesystem::remove(path() / "w.safetensors");
    CHECK(runner({"export", a, "--step", "3", "--optimizer", "--gradients", "--batch", "-o",
                  path() / "w.safetensors"})
              .exit_code == 0);
    return hash64(bytes_of(contents_of(path() / "w.safetensors")));
  };
  CHECK(exported(on_cuda) == exported(run));
  const auto train = [&](const std::string& out) {
    return Words{"train",   run_file, "--out", out,
                 "--until", "2",      "--set", "model.init=w.safetensors"};
  };
  CHECK(on_cuda(train(b)).digest() == run(train(path() / "c")).digest());
}

TEST_CASE_FIXTURE(Images, "both devices leave padding out alike") {
  run_file = write_padded_run(path());
  CHECK(on_cuda({"train", run_file, "--out", a}).digest() ==
        run({"train", run_file, "--out", b}).digest());
}

TEST_CASE_FIXTURE(Images, "a failure on the GPU is reproduced on the CPU") {
  const Finished failed = on_cuda({"train", run_file, "--out", a, "--set", "optimizer.lr=1e38"});
  CHECK(failed.text("/failure/kind") == "nonfinite");
  const Finished replayed = run({"replay", a});
  CHECK(replayed.text("/reproduced") == "identical");
  CHECK(replayed.text("/failure/message") == failed.text("/failure/message"));
}

TEST_CASE("selftest checks the device too") {
  const Finished result = on_cuda({"selftest", "--isa", "scalar", "--threads", "1"});
  CHECK(result.exit_code == 0);
  CHECK(result.json["checks"].back()["isa"] == "cuda");
}

TEST_CASE_FIXTURE(Images, "with no GPU to be seen, --device cuda exits 2 and leaves nothing") {
  const Finished refused = Program({"env", "CUDA_VISIBLE_DEVICES=", TRAINBACK_PROGRAM, "train",
                                    run_file, "--out", a, "--device", "cuda", "--json"})
                               .wait();
  CHECK(refused.exit_code == 2);
  CHECK_HAS(refused.text("/message"), "--device cuda: ");
  CHECK_HAS(refused.text("/message"), "--device cpu");
  CHECK(!path_exists(a));
}

}  // namespace
}  // namespace trainback::testing
