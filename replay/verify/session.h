// Recording and replaying look the same from inside a training loop:
//
//   while (session.running() && !finished()) session.report(run_one_step());
//   Outcome outcome = session.finish();
//
// Making a Recorder or a Replayer restores the client to the state that it goes on from.
#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "base/stopwatch.h"
#include "replay/client/client.h"
#include "replay/verify/outcome.h"
#include "snapshot/file/snapshot_file.h"

namespace trainback {

// Asks a session for something at the end of the current step. Safe to set in a signal handler.
struct Requests {
  std::atomic<int> stop_signal{0};
  std::atomic<bool> snapshot{false};
};

class Session {
 public:
  Session(const Session&) = delete;
  virtual ~Session() = default;

  // The state that the client is in, which is also the number of its next step.
  int64_t step() const { return step_; }

  // Whether the client should run another step.
  virtual bool running() const = 0;

  // Optional. Says which batch the coming step reads, so that a crash in that step can be recorded.
  virtual void begin_step(const JournalEntry& /*entry*/,
                          std::span<const RecordOrigin> /*records*/) {}
  virtual void report(StepReport report) = 0;
  // Optional. After a failed step has spoiled the state, makes that state again if finish() saves
  // it.
  virtual void rebuild_state(Steppable& /*client*/) {}

  // Says that the client's state has moved since the last report, so finish() must not use it.
  void abandon_state() { state_intact_ = false; }

  // Call once, when the session stops running or the client has no more steps.
  virtual Outcome finish() = 0;

 protected:
  Session(Client& client, Requests* requests) : client_(client), requests_(requests) {}

  Client& client() { return client_; }
  Requests* requests() const { return requests_; }
  int stop_signal() const { return requests_ != nullptr ? requests_->stop_signal.load() : 0; }
  const std::optional<Failure>& failure() const { return failure_; }
  bool state_intact() const { return state_intact_; }

  void restore(const Snapshot& snapshot);

  // Says that the client is at `step` again, by other means than a report.
  void arrive_at(int64_t step);

  // Counts the step, or keeps its failure.
  void account_for(StepReport& report);

  // Fills in what every kind of session knows.
  Outcome common_outcome() const;

  void set_last_loss(std::optional<double> loss) { last_loss_ = loss; }

 private:
  Client& client_;
  Requests* requests_;
  int64_t step_ = 0;
  std::optional<Failure> failure_;
  bool state_intact_ = true;
  std::optional<double> last_loss_;
  Stopwatch clock_;
  int64_t timed_steps_ = 0;
  double untimed_seconds_ = 0;
};

// From the first call on, SIGTERM and SIGINT ask to stop at the end of the step, and SIGUSR1 asks
// for a snapshot there. A second Ctrl-C ends the process at once.
Requests& signal_requests();

// Called after each step that completes, with the state reached.
using StepObserver = std::function<void(int64_t step, const JournalEntry& entry)>;

// Runs a client to the end of a Session or a ProgramSession. A recording that fails saves the state
// before the failing step.
template <class AnySession>
Outcome drive(AnySession& session, Steppable& client, const StepObserver& observe = {}) {
  while (session.running() && !client.finished()) {
    session.begin_step({}, {});
    StepReport report = client.step();
    if (observe && !report.failure) observe(session.step() + 1, report.entry);
    session.report(std::move(report));
  }
  session.rebuild_state(client);
  return session.finish();
}

}  // namespace trainback
