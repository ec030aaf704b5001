#include "debug/isolation/child.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <sstream>

#include "base/files.h"

namespace trainback::isolation {
namespace {

std::atomic<pid_t> running{0};
std::atomic<int> last_signal{0};

// What a child sends if it does not become the program.
struct Report {
  int exec_error = 0;
  std::array<char, 1024> obstacle{};
};

void pass_on(int number, siginfo_t* info, void* /*context*/) {
  if (number != SIGUSR1) last_signal = number;  // That one only asks for a snapshot.
  // The terminal sends its signals to the child too, but a hang-up only to the session's leader.
  if (running > 0 && (info->si_code != SI_KERNEL || number == SIGHUP)) ::kill(running, number);
}

// Any but the first two that is ignored, as under nohup, stays so for this process and its child.
std::vector<int> signals_to_pass_on() {
  std::vector<int> numbers{SIGTERM, SIGINT};
  for (const int number : {SIGHUP, SIGQUIT, SIGUSR1}) {
    struct sigaction present {};
    ::sigaction(number, nullptr, &present);
    if (present.sa_handler != SIG_IGN) numbers.push_back(number);
  }
  return numbers;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<const char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(word.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

// Returns errno. Unlike execvp, it does not hand a script without "#!" to the shell.
int execute(const Invocation& invocation) {
  std::vector<std::string> lines;
  for (const auto& [name, value] : invocation.environment) lines.push_back(name + '=' + value);
  const std::string& name = invocation.words.front();
  const auto attempt = [&](const Path& file) {
    ::execve(file.c_str(), const_cast<char**>(pointers_to(invocation.words).data()),
             const_cast<char**>(pointers_to(lines).data()));
    return errno;
  };
  if (name.empty() || name.find('/') != std::string::npos) return attempt(name);
  const char* search = std::getenv("PATH");
  std::istringstream folders(std::string(search != nullptr ? search : "/bin:/usr/bin") + ':');
  int cause = ENOENT;
  for (std::string folder; std::getline(folders, folder, ':');) {
    const int code = attempt(Path(folder) / name);
    if (code == ENOENT || code == ENOTDIR) continue;
    if (code != EACCES) return code;
    cause = code;
  }
  return cause;
}

[[noreturn]] void become(const Invocation& invocation, const Hooks& hooks, int parent) {
  for (const int number : signals_to_pass_on()) std::signal(number, SIG_DFL);
  if (char go = 0; ::read(parent, &go, 1) != 1) ::_exit(EXIT_FAILURE);
  Report report;
  try {
    if (hooks.prepare) hooks.prepare();
    if (!invocation.may_use_stdout) ::dup2(STDERR_FILENO, STDOUT_FILENO);
    report.exec_error = execute(invocation);
  } catch (const std::exception& error) {
    std::string_view(error.what()).copy(report.obstacle.data(), report.obstacle.size() - 1);
  }
  ::send(parent, &report, sizeof report, MSG_NOSIGNAL);
  ::_exit(EXIT_FAILURE);
}

int wait_for(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

}  // namespace

void require(long result, std::string_view what) {
  if (result < 0) throw Unavailable("cannot {}: {}", what, std::strerror(errno));
}

void pass_signals_on() {
  struct sigaction action {};
  action.sa_sigaction = pass_on;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : signals_to_pass_on()) ::sigaction(number, &action, nullptr);
}

int stop_signal() { return last_signal; }

int run_child(const Invocation& invocation, const Hooks& hooks) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_file_error("start", invocation.words.front(), errno);
  }
  const Descriptor channel(ends[0]);
  const Descriptor childs_end(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) throw_file_error("start", invocation.words.front(), errno);
  if (child == 0) {
    ::close(channel.get());
    become(invocation, hooks, childs_end.get());
  }
  try {
    if (hooks.attach) hooks.attach(child);
  } catch (const Error&) {
    ::kill(child, SIGKILL);
    wait_for(child);
    throw;
  }
  running = child;
  ::send(channel.get(), "", 1, MSG_NOSIGNAL);
  if (last_signal != 0) ::kill(child, last_signal);
  const int status = hooks.wait ? hooks.wait(child) : wait_for(child);
  running = 0;
  Report report;
  if (::recv(channel.get(), &report, sizeof report, MSG_DONTWAIT) <= 0) return status;
  if (report.exec_error != 0)
    throw_file_error("start", invocation.words.front(), report.exec_error);
  throw Unavailable("{}", report.obstacle.data());
}

}  // namespace trainback::isolation
