// Hard crashes, and the debugging commands on a program's own C++ loop.
#include <csignal>

#include "snapshot/run/run_writer.h"
#include "tests/support/installed.h"
#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

struct OwnLoop : Scratch {
  std::string folder = path() / "run";

  static int train(const std::string& in, Words options = {}) {
    options.insert(options.begin(), {OWN_LOOP_PROGRAM, in});
    return Program(options).wait().exit_code;
  }
  Finished command(Words words, const Words& options = {}) const {
    words.insert(words.end(), {"--json", "--", OWN_LOOP_PROGRAM, path() / "unused"});
    words.insert(words.end(), options.begin(), options.end());
    return plain(words);
  }
};

TEST_CASE_FIXTURE(OwnLoop, "an abort is replayed with its backtrace, and minimized to its sample") {
  CHECK(train(folder) == -SIGABRT);
  const Finished again = command({"replay", folder});
  CHECK(again.exit_code == 1);
  CHECK(again.number("/failure/step") == 77);
  CHECK(again.text("/failure/message") == "it died of SIGABRT");
  CHECK(again.text("/reproduced") == "identical");
  CHECK_HAS(again.json["backtrace"].dump(), "Loop::update(");
  CHECK_HAS(again.json["backtrace"].dump(), " at own_loop.cc:");

  const std::string file = path() / "crash.tbk";
  const Finished made = command({"bundle", folder, "-o", file, "--minimize"});
  CHECK(made.json["bundle"]["records"] == nlohmann::json::array({{{"index", 777}}}));
  std::filesystem::remove_all(folder);
  CHECK(command({"replay", file}).text("/reproduced") == "identical");
  CHECK(command({"replay", file}, {"--fixed"}).exit_code == 0);
  CHECK_FALSE(path_exists(path() / "unused"));
}

TEST_CASE_FIXTURE(OwnLoop, "its forks skip a sample or some steps, and bisect finds where") {
  train(folder);
  const std::string fork = path() / "fork";
  const std::string other = path() / "other";
  command({"fork", folder, "--at", "60", "--out", fork, "--skip-record", "777"});
  CHECK(train(fork) == 0);
  command({"fork", folder, "--at", "50", "--out", other, "--skip-steps", "70..79"});
  CHECK(train(other) == -SIGABRT);
  CHECK(run({"inspect", other}).number("/failure/step") == 167);
  const Finished found = command({"bisect", fork, other});
  CHECK(found.number("/step") == 71);
  CHECK(found.text("/cause") == "data");
  CHECK(found.json["exact"] == true);
  CHECK(run({"bisect", fork, other}).number("/step") == 71);
}

TEST_CASE_FIXTURE(OwnLoop, "its probe serves --watch and the explanation of an overflow") {
  CHECK(train(folder, {"--rate", "1e30"}) == 1);
  const Finished found = command({"explain", folder}, {"--rate", "1e30"});
  CHECK(found.text("/failure/where") == "forward squared error");
  CHECK(found.number("/onset") == 0);
  CHECK(found.json["failure"]["records"].empty());
  const Finished stopped =
      command({"replay", folder, "--break", "absmax(gradient/slope) > 1e50"}, {"--rate", "1e30"});
  CHECK(stopped.number("/break/step") == 2);
}

TEST_CASE_FIXTURE(OwnLoop, "--gdb stops just before the failing step") {
  if (find_program("gdb").empty()) {
    MESSAGE("skipped: gdb is not installed (scripts/setup --lint installs it)");
    return;
  }
  train(folder);
  const Finished session =
      Program({"sh", "-c", R"(printf 'bt\ncontinue\nbt\n' | "$0" replay "$1" --gdb -- "$2" "$1")",
               TRAINBACK_PROGRAM, folder, OWN_LOOP_PROGRAM})
          .wait();
  if (session.log.find("ptrace") != std::string::npos) {
    MESSAGE("skipped: this system does not let gdb trace a process");
    return;
  }
  const size_t trap = session.out.find("received signal SIGTRAP");
  const size_t crash = session.out.find("received signal SIGABRT");
  REQUIRE_MESSAGE((trap < crash && crash != std::string::npos), session.out, session.log);
  CHECK(session.out.find("update (") > crash);
  CHECK_HAS(session.out.substr(crash), "update (");
}

// The engine has no known crash, so the test writes what one would leave.
TEST_CASE_FIXTURE(PlantedRun, "the engine replays a crashed step in a child process") {
  train({"--until", "5"});
  Failure crash = crash_failure(SIGSEGV, {});
  crash.step = 5;
  RunWriter::open(folder).set_failure({crash});
  const Finished survived = run({"replay", folder, "--from", "2", "--threads", "1"});
  CHECK(survived.exit_code == 0);
  CHECK(survived.text("/reproduced") == "no");
  CHECK(survived.number("/step") == 6);
  CHECK(survived.number("/verified_steps") == 3);
  const std::string file = path() / "crash.tbk";
  CHECK(run({"bundle", folder, "-o", file}).number("/bundle/count") == 16);
  CHECK(run({"replay", file}).digest() == survived.digest());
}

}  // namespace
}  // namespace trainback::testing
