#include "replay/signals.h"

#include <csignal>

namespace trainback {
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
