// A C++ loop that runs itself. tests/python covers the same through the command.
#include "replay/program/program_session.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "tests/support/check.h"

namespace trainback::testing {
namespace {

struct OwnLoop : Client {
  int64_t killed_at = -1;
  uint64_t sum = 0;
  uint64_t untracked = 0;
  uint64_t untracked_gain = 0;

  State capture() override {
    State state;
    state.put_scalar("sum", sum);
    return state;
  }
  void restore(const State& state) override { sum = state.scalar<uint64_t>("sum"); }

  Outcome train(const Path& folder, std::optional<Channel> channel = {}) {
    ProgramSession session(folder, *this, {.recorder = {.cadence = {.every = 10}}},
                           std::move(channel));
    while (session.running() && session.step() < 25) {
      const std::vector<RecordOrigin> batch{{"shard", session.step(), 8 * session.step()}};
      session.begin_step({.cursor = 1}, batch);
      if (session.step() == killed_at) ::raise(SIGKILL);
      untracked += untracked_gain;
      sum = sum * 31 + session.step() + untracked;
      session.report({.entry = {.cursor = 1, .update = sum}});
    }
    return session.finish();
  }
};

ProgramReply reply_to(const ProgramRequest& request, const Channel& channel, OwnLoop loop = {}) {
  channel.send_request(request);
  loop.train(channel.folder() / "unused", channel);
  return channel.reply().value_or(ProgramReply{.error = "no answer"});
}

TEST_CASE("a killed loop leaves its step, its batch and every journal entry before it") {
  const Scratch scratch;
  if (const pid_t child = ::fork(); child != 0) {
    ::waitpid(child, nullptr, 0);
  } else {
    OwnLoop loop;
    loop.killed_at = 17;
    loop.train(scratch / "run");
  }
  const RunFolder run(scratch / "run");
  const MarkerContents marker = run.marker().value_or(MarkerContents{});
  CHECK(marker.step == 17);
  CHECK(marker.records == std::vector<RecordOrigin>{{"shard", 17, 136}});
  CHECK_FALSE(run.failure());

  const ProgramReply replayed = reply_to({.run = run.path(), .from = 0}, Channel(scratch.path()));
  CHECK(replayed.outcome.verified_steps == 17);
  CHECK(replayed.outcome.reproduced == Reproduced::kIdentical);

  CHECK(OwnLoop().train(run.path()).digest == OwnLoop().train(scratch / "unbroken").digest);
  CHECK_FALSE(run.marker());
}

TEST_CASE("a marker that is cut short or makes no sense is passed over") {
  const Scratch scratch;
  const StepMarker marker(scratch / "whole", 3);
  std::string bytes = contents_of(scratch / "whole");
  CHECK(read_marker(scratch / "whole"));
  overwrite(scratch / "short", bytes.substr(0, bytes.size() - 1));
  std::fill(bytes.begin() + 24, bytes.end(), '\xff');
  overwrite(scratch / "wild", bytes);
  CHECK_FALSE(read_marker(scratch / "short"));
  CHECK_FALSE(read_marker(scratch / "wild"));
}

TEST_CASE("traces tell a loop that resumes from one that keeps untracked state") {
  const Scratch scratch;
  const Channel channel(scratch.path());
  constexpr auto kTrace = ProgramRequest::Task::kTrace;
  for (const uint64_t gain : {0, 1}) {
    OwnLoop loop;
    loop.untracked_gain = gain;
    const ProgramReply whole = reply_to({.task = kTrace, .to = 9, .save_at = {3}}, channel, loop);
    const ProgramReply resumed = reply_to({.task = kTrace, .from = 3, .to = 9}, channel, loop);
    const auto found = first_difference(whole.trace, resumed.trace, 3);
    CHECK(resumed.trace.steps.size() == 6);
    CHECK(found.has_value() == (gain == 1));
    if (!found) continue;
    CHECK(found->step == 4);
    CHECK(found->entries == std::vector<std::string>{"sum"});
  }
  CHECK_FALSE(path_exists(scratch / "unused"));
}

TEST_CASE("a child forked while another thread takes a lock does not keep it") {
  const Scratch scratch;
  std::atomic<bool> forking = true;
  bool always_free = true;
  std::thread locker([&] {
    while (forking && always_free) {
      always_free = FileLock::acquire(scratch / "lock", 10).has_value();
    }
  });
  std::vector<pid_t> children(40);
  for (pid_t& child : children) {
    child = ::fork();
    while (child == 0) ::pause();
  }
  forking = false;
  locker.join();
  CHECK(always_free);
  CHECK(FileLock::acquire(scratch / "lock", 10));
  for (const pid_t child : children) {
    REQUIRE(child > 0);
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
  }
}

}  // namespace
}  // namespace trainback::testing
