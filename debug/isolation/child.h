// Starts one process and waits for it. Knows nothing of what is done to its files.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"

namespace trainback::isolation {

using Variables = std::map<std::string, std::string>;

struct Invocation {
  std::vector<std::string> words;
  Variables environment;
  bool may_use_stdout = true;  // Else its output goes to standard error.
};

// This system does not allow a way of isolation. The program has not been started.
class Unavailable : public Error {
 public:
  using Error::Error;
};

// Throws Unavailable, with errno's text, if a system call has returned a negative number.
void require(long result, std::string_view what);

// From now on SIGTERM, SIGINT, SIGHUP, SIGQUIT and SIGUSR1 go on to the child, and do not end this
// process.
void pass_signals_on();
int stop_signal();  // The last signal to stop that was passed on, or 0.

struct Hooks {
  std::function<void(pid_t)> attach;  // In the parent, before the child does anything.
  std::function<void()> prepare;      // In the child. What it throws comes back as Unavailable.
  std::function<int(pid_t)> wait;     // In place of waitpid.
};

// Returns the status from waitpid. Throws Error if the program cannot be executed.
int run_child(const Invocation& invocation, const Hooks& hooks = {});

}  // namespace trainback::isolation
