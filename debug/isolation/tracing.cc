#include "debug/isolation/tracing.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <set>
#include <thread>

#include "debug/isolation/redirect.h"
#include "debug/isolation/syscalls.h"

namespace trainback::isolation {
namespace {

using namespace std::chrono_literals;

constexpr long kOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
                          PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                          PTRACE_O_EXITKILL;
constexpr int kCallEnded = SIGTRAP | 0x80;
constexpr int kAnyThread = __WALL | __WNOTHREAD;
constexpr auto kGrace = 1s;  // For a `tee` or a resource tracker to finish.

class Supervisor {
 public:
  Supervisor(const Scratch& scratch, const Path& shared) : view_(scratch, shared) {}

  int wait_for(pid_t program) {
    program_ = program;
    while (!status_ && handle_next(0)) continue;
    const auto deadline = std::chrono::steady_clock::now() + kGrace;
    while (std::chrono::steady_clock::now() < deadline) {
      if (handle_next(WNOHANG)) continue;
      if (threads_.empty()) break;
      std::this_thread::sleep_for(1ms);
    }
    ending_ = true;
    for (const pid_t thread : threads_) ::kill(thread, SIGKILL);
    while (handle_next(threads_.empty() ? WNOHANG : 0)) continue;
    return status_.value_or(SIGKILL);
  }

 private:
  // False if there was nothing to wait for.
  bool handle_next(int options) {
    int status = 0;
    const pid_t thread = ::waitpid(-1, &status, kAnyThread | options);
    if (thread <= 0) return thread < 0 && errno == EINTR;
    if (!WIFSTOPPED(status)) {
      forget(thread);
      if (thread == program_) status_ = status;
      return true;
    }
    threads_.insert(thread);
    if (ending_) {
      ::kill(thread, SIGKILL);
    } else {
      handle_stop(thread, WSTOPSIG(status), status >> 16);
    }
    return true;
  }

  void handle_stop(pid_t thread, int signal, int event) {
    auto request = PTRACE_CONT;
    long delivered = 0;
    if (event == PTRACE_EVENT_SECCOMP) {
      Call call(thread);
      redirect(call, view_, listings_);
      if (call.enter()) {
        under_way_.insert_or_assign(thread, std::move(call));
        request = PTRACE_SYSCALL;
      }
    } else if (event == PTRACE_EVENT_EXEC) {
      // The thread that called execve has taken its leader's number.
      unsigned long former = thread;
      ::ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &former);
      if (static_cast<pid_t>(former) != thread) forget(static_cast<pid_t>(former));
      under_way_.erase(thread);
    } else if (event == PTRACE_EVENT_STOP) {
      if (signal != SIGTRAP) request = PTRACE_LISTEN;  // Job control: it waits for SIGCONT.
    } else if (signal == kCallEnded) {
      if (auto call = under_way_.extract(thread)) call.mapped().leave();
    } else if (event == 0) {
      delivered = signal;
    }
    ::ptrace(request, thread, nullptr, delivered);
  }

  void forget(pid_t thread) {
    threads_.erase(thread);
    under_way_.erase(thread);
  }

  View view_;
  Listings listings_;
  std::set<pid_t> threads_;
  std::map<pid_t, Call> under_way_;
  pid_t program_ = 0;
  std::optional<int> status_;
  bool ending_ = false;
};

// Some kernels and sandboxes accept the tracer and then ignore what it changes. So the child tries
// a write before it becomes the program. fstat names no path, and sees the real folder.
void install_and_try_filter(const Path& folder) {
  const Descriptor real(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const auto real_mode = [&] {
    struct stat about {};
    require(::syscall(SYS_fstat, real.get(), &about), "examine the scratch folder");
    return about.st_mode;
  };
  const mode_t before = real_mode();
  install_filter();
  require(::fchmodat(real.get(), ".", before ^ S_IXGRP, 0), "redirect a system call");
  if (real_mode() != before) throw Unavailable("the kernel ignores a tracer's changes to a call");
}

}  // namespace

int run_traced(Invocation invocation, const Path& shared) {
  const Scratch scratch;
  const Path trial = scratch.on_disk() / "trial";
  std::filesystem::create_directory(trial);
  Supervisor supervisor(scratch, shared);
  // LeakSanitizer traces its own process as that exits, and fails if another tracer is there.
  invocation.environment["LSAN_OPTIONS"] += ":detect_leaks=0";
  const auto attach = [](pid_t child) {
    require(::ptrace(PTRACE_SEIZE, child, nullptr, kOptions), "trace a child process");
  };
  return run_child(invocation, {.attach = attach,
                                .prepare = [&] { install_and_try_filter(trial); },
                                .wait = [&](pid_t child) { return supervisor.wait_for(child); }});
}

}  // namespace trainback::isolation
