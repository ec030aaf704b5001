#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "snapshot/run/run_check.h"
#include "tests/support/images.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

TEST_CASE("after 200 kills at random moments, a run ends on its uninterrupted digest") {
  using std::chrono::microseconds;
  const Scratch scratch;
  const std::string folder = scratch / "run";
  const Words train{"train", write_image_run(scratch / "data"), "--set", "epochs=100000000"};
  const auto train_with = [&](const Words& more) {
    Words words = train;
    words.insert(words.end(), more.begin(), more.end());
    return run(words);
  };
  train_with(
      {"--out", folder, "--until", "1", "--set", "snapshot.every=2", "--set", "snapshot.keep=2"});

  std::mt19937 random(1);
  int64_t newest = 1;
  for (int kill = 0; kill < 200; ++kill) {
    CAPTURE(kill);
    const std::string token = contents_of(scratch / "run/writer.lock");
    Program program({TRAINBACK_PROGRAM, "resume", folder, "--threads", "1"});
    // From its first write on, however long this machine takes to start it.
    for (int tries = 0; contents_of(scratch / "run/writer.lock") == token; ++tries) {
      REQUIRE(tries < 100000);
      std::this_thread::sleep_for(microseconds(500));
    }
    std::this_thread::sleep_for(microseconds(random() % 25000));
    program.send(SIGKILL);
    REQUIRE(program.wait().exit_code == -SIGKILL);
    const RunCheck found = check_run(folder);
    for (const DamagedFile& damaged : found.damage) FAIL_CHECK(damaged.message);
    REQUIRE(found.whole.rbegin()->first >= newest);
    newest = found.whole.rbegin()->first;
  }
  const std::string until = std::to_string(newest + 9);
  CHECK(run({"resume", folder, "--until", until}).digest() ==
        train_with(
            {"--out", scratch / "unbroken", "--until", until, "--set", "snapshot.every=100000"})
            .digest());
  CHECK(run({"replay", folder, "--from", "0", "--to", until}).number("/verified_steps") ==
        newest + 9);
}

}  // namespace
}  // namespace trainback::testing
