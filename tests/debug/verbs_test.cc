// The verbs as a library, with no command line, on both runners.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "debug/bisect.h"
#include "debug/bundle.h"
#include "debug/check.h"
#include "debug/fork.h"
#include "debug/inspect.h"
#include "debug/replay.h"
#include "debug/report/report.h"
#include "debug/train.h"
#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

// What `action` writes to standard output and standard error.
std::string output_of(const std::function<void()>& action) {
  struct Redirect {
    int stream;
    Descriptor saved{::dup(stream)};
    ~Redirect() {
      std::fflush(nullptr);
      ::dup2(saved.get(), stream);
    }
  };
  const Scratch scratch;
  const Descriptor file(::open((scratch / "output").c_str(), O_WRONLY | O_CREAT, 0600));
  std::fflush(nullptr);
  {
    const Redirect out{STDOUT_FILENO};
    const Redirect errors{STDERR_FILENO};
    ::dup2(file.get(), STDOUT_FILENO);
    ::dup2(file.get(), STDERR_FILENO);
    action();
  }
  return contents_of(scratch / "output");
}

struct EngineVerbs : PlantedRun {
  std::string notes;
  debug::RunnerOptions runner{.notify = [this](const std::string& note) { notes += note + "\n"; }};

  Outcome train_until_failure() const {
    write_image_run(data, change("image", std::string(30, 'x')));
    return debug::train({.run_file = run_file, .out = folder, .runner = runner}).outcome;
  }
};

TEST_CASE_FIXTURE(EngineVerbs, "check finds the engine exact, and tells its progress by callback") {
  debug::CheckResult found;
  CHECK(output_of([&] {
          found = debug::check({.run_file = run_file, .steps = 12, .runner = runner});
        }).empty());
  CHECK(found.outcome.status == Status::kOk);
  CHECK(found.outcome.step == 12);
  CHECK_HAS(found.summary, "resumed in a new process at state 5");
  CHECK_HAS(notes, "running it resumed at state 5");
}

TEST_CASE_FIXTURE(EngineVerbs, "a fork of the engine's run gets past its bad record") {
  const Outcome failed = train_until_failure();
  REQUIRE(failed.failure);
  const Path fork = path() / "fork";
  const std::string record = fmt::format("{}:{}", kBadFile, kBadIndex);
  const debug::ForkResult made =
      debug::fork({.parent = folder, .out = fork, .at = failed.step, .skip_records = {record}});
  CHECK(made.start.step == failed.step);
  CHECK(made.program.empty());
  CHECK(RunFolder(fork).info().fork == ForkOrigin{.parent = folder,
                                                  .step = failed.step,
                                                  .digest = failed.digest->hex(),
                                                  .skip_records = {record}});

  int64_t observed = 0;
  runner.progress = [&](const debug::ProgressSource& source) {
    CHECK(source.first_step == failed.step);
    return [&](int64_t step, const JournalEntry&) { observed = step; };
  };
  const debug::TrainResult resumed =
      debug::resume({.run = fork, .until = failed.step + 2, .runner = runner});
  CHECK(resumed.outcome.status == Status::kOk);
  CHECK(resumed.has_steps_left);
  CHECK(observed == failed.step + 2);
  CHECK(debug::replay({.path = fork}).outcome.reproduced == Reproduced::kIdentical);
}

TEST_CASE_FIXTURE(EngineVerbs, "a fork's rules hold without the command, and nothing is written") {
  debug::train({.run_file = run_file, .out = folder, .until = 6});
  const Path fork = path() / "fork";
  const auto refusal = [&](debug::ForkOptions options) {
    options.parent = folder;
    options.out = fork;
    options.at = 4;
    return error_of([&] { debug::fork(options); });
  };
  CHECK_HAS(refusal({.skip_records = {"7"}}), "name the record's file too");
  CHECK_HAS(refusal({.skip_steps = {"3..5"}}), "starts before the fork");
  CHECK_FALSE(path_exists(fork));
  CHECK(refusal({.skip_steps = {"5..6", "9", "6..7"}}) == "no error");
  CHECK(RunFolder(fork).info().fork->skip_steps == Words{"9..9", "5..7"});
}

TEST_CASE_FIXTURE(EngineVerbs, "the report of a bundle shows the record, and no verb prints") {
  const Path file = path() / "failure.tbk";
  const Path page = path() / "report.html";
  Outcome failed;
  debug::ReportResult made;
  CHECK(output_of([&] {
          failed = train_until_failure();
          debug::explain({.path = folder});
          debug::inspect({.path = folder, .step = 1});
          debug::bundle({.path = folder, .out = file, .minimize = true});
          made = debug::report({.path = file, .page = page});
        }).empty());
  REQUIRE(made.failure);
  CHECK(made.failure->records == failed.failure->records);
  CHECK(made.contents.replayed->reproduced == Reproduced::kIdentical);
  CHECK(made.contents.preview->record.index == kBadIndex);
  CHECK(made.written == std::vector{page});
  CHECK_HAS(contents_of(page), kBadFile);
}

struct ProgramVerbs : Scratch {
  Path folder = path() / "run";

  static debug::RunnerOptions own_loop(const Path& out, const Words& options = {}) {
    debug::RunnerOptions runner{.program = {{OWN_LOOP_PROGRAM, out}}};
    runner.program.words.insert(runner.program.words.end(), options.begin(), options.end());
    return runner;
  }
  void train_until_crash() const {
    REQUIRE(Program({OWN_LOOP_PROGRAM, folder}).wait().exit_code == -SIGABRT);
  }
};

TEST_CASE_FIXTURE(ProgramVerbs, "check tells an exact program from one that fails") {
  const debug::CheckResult exact = debug::check({.steps = 30, .runner = own_loop(folder)});
  CHECK(exact.outcome.status == Status::kOk);
  CHECK(exact.outcome.reproduced == Reproduced::kIdentical);
  const debug::CheckResult failed =
      debug::check({.steps = 30, .runner = own_loop(folder, {"--rate", "1e30"})});
  CHECK(failed.outcome.status == Status::kFailed);
  CHECK_FALSE(path_exists(folder));
  CHECK_HAS(error_of([] { debug::check({}); }), "name the program");
}

TEST_CASE_FIXTURE(ProgramVerbs, "a program's fork skips the sample that crashed it") {
  train_until_crash();
  const Path fork = path() / "fork";
  const debug::RunnerOptions runner = own_loop("{}");
  CHECK_HAS(error_of([&] { debug::fork({.parent = folder, .out = fork, .changes = {"rate=1"}}); }),
            "--set is for a run file");
  const debug::ForkResult made = debug::fork(
      {.parent = folder, .out = fork, .at = 61, .skip_records = {"777"}, .runner = runner});
  CHECK(made.program == runner.program.words);
  const Outcome resumed = debug::resume({.run = fork, .until = 90, .runner = runner}).outcome;
  CHECK(resumed.status == Status::kOk);
  CHECK(resumed.step == 90);
  CHECK(debug::bisect({.a = folder, .b = fork, .runner = runner}).step == 78);
}

TEST_CASE_FIXTURE(ProgramVerbs, "a program's report has the replay's parts only if it is named") {
  train_until_crash();
  const debug::ReportResult named =
      debug::report({.path = folder, .page = path() / "named.html", .runner = own_loop("{}")});
  CHECK(named.failure->step == 77);
  CHECK(named.contents.curves.at("loss").size() == 77);
  CHECK_HAS(contents_of(path() / "named.html"), "Loop::update(");

  const debug::ReportResult alone = debug::report({.path = folder, .page = path() / "alone.html"});
  CHECK(alone.contents.curves.at("loss") == named.contents.curves.at("loss"));
  CHECK_FALSE(alone.contents.replayed);
  CHECK_HAS(alone.contents.remarks.at(0), "the steps could not be run");
}

}  // namespace
}  // namespace trainback::testing
