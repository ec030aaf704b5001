#include "tests/support/program.h"

namespace trainback::testing {
namespace {

TEST_CASE_FIXTURE(
    Scratch, "without Fashion-MNIST the demo says so, fails, replays, and prints its commands") {
  const Finished demo = run({"demo", "--data", path(), "--out", path() / "demo"});
  CHECK(demo.exit_code == 0);
  CHECK_HAS(demo.log, "generated images");
  CHECK(demo.text("/reproduced") == "identical");
  CHECK(demo.number("/failure/records/0/index") == 4321);
  CHECK(demo.number("/verified_steps") == demo.number("/step"));
  CHECK_HAS(demo.log, "$ trainback replay " + (path() / "demo/run").string() + "\n");
  CHECK(run({"replay", path() / "demo/run"}).json["failure"] == demo.json["failure"]);
  CHECK_HAS(run({"demo", "--out", path() / "demo"}).text("/message"), "is not empty");
}

}  // namespace
}  // namespace trainback::testing
