#include "replay/verify/session.h"

#include <csignal>

#include "base/error.h"

namespace trainback {

void Session::restore(const Snapshot& snapshot) {
  if (snapshot.numerics != client_.numerics_version()) {
    throw Error(
        "the snapshot of state {} has numerics version {}, and this program has {}: use "
        "the program and the trainback that recorded it",
        snapshot.step, snapshot.numerics, client_.numerics_version());
  }
  if (client_.loaded_step() != snapshot.step) client_.restore(snapshot.state);
  arrive_at(snapshot.step);
}

void Session::arrive_at(int64_t step) {
  step_ = step;
  state_intact_ = true;
  if (timed_steps_ == 0) clock_.restart();
}

void Session::account_for(StepReport& report) {
  if (failure_) throw Error("step {} failed, so no step can follow it", failure_->step);
  untimed_seconds_ += report.untimed_seconds;
  if (report.failure) {
    report.failure->step = step_;
    failure_ = report.failure;
    state_intact_ = report.state_intact;
    return;
  }
  last_loss_ = report.entry.loss;
  ++step_;
  ++timed_steps_;
}

Outcome Session::common_outcome() const {
  Outcome outcome{.step = step_, .loss = last_loss_, .failure = failure_};
  if (state_intact_) outcome.metrics = client_.metrics();
  if (timed_steps_ > 0) {
    outcome.ms_per_step =
        1e3 * (clock_.seconds() - untimed_seconds_) / static_cast<double>(timed_steps_);
  }
  if (failure_) {
    outcome.status = Status::kFailed;
  } else if (stop_signal() != 0) {
    outcome.status = Status::kInterrupted;
    outcome.signal = stop_signal();
  }
  return outcome;
}

namespace {

Requests requests;

void on_signal(int number) {
  if (number == SIGUSR1) {
    requests.snapshot = true;
  } else {
    requests.stop_signal = number;
  }
}

void handle(int number, unsigned flags) {
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = static_cast<int>(SA_RESTART | flags);
  ::sigaction(number, &action, nullptr);
}

}  // namespace

Requests& signal_requests() {
  handle(SIGINT, SA_RESETHAND);
  handle(SIGTERM, 0);
  handle(SIGUSR1, 0);
  // A closed log or a file size limit must be an error to report, not the end of the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return requests;
}

}  // namespace trainback
