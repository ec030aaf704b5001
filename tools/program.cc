#include "tools/program.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <utility>

#include "snapshot/error.h"

namespace trainback {
namespace {

constexpr int kSignalExitBase = 128;

std::atomic<pid_t> child{0};
std::atomic<int> stop_signal{0};

void pass_on(int number, siginfo_t* info, void* /*context*/) {
  stop_signal = number;
  // What the terminal sends reaches the child by itself.
  if (child > 0 && info->si_code != SI_KERNEL) ::kill(child, number);
}

void pass_signals_on() {
  struct sigaction action {};
  action.sa_sigaction = pass_on;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : {SIGTERM, SIGINT}) ::sigaction(number, &action, nullptr);
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const Path& exchange,
                                          std::map<std::string, std::string> variables) {
  std::vector<std::string> lines{fmt::format("{}={}", kAssignmentVariable, exchange.string())};
  for (char** line = environ; *line != nullptr; ++line) {
    const std::string_view text(*line);
    const std::string name(text.substr(0, text.find('=')));
    variables.erase(name);
    if (name != kAssignmentVariable) lines.emplace_back(text);
  }
  for (const auto& [name, value] : variables) lines.push_back(fmt::format("{}={}", name, value));
  return lines;
}

// Returns the status from waitpid.
int spawn_and_wait(Program program, std::vector<std::string> environment) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  if (!program.may_use_stdout) {
    ::posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  }
  pass_signals_on();
  pid_t started = 0;
  const int code =
      ::posix_spawnp(&started, program.words.front().c_str(), &actions, nullptr,
                     pointers_to(program.words).data(), pointers_to(environment).data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (code != 0) throw_file_error("start", program.words.front(), code);
  child = started;
  if (stop_signal != 0) ::kill(started, stop_signal);
  int status = 0;
  ::waitpid(started, &status, 0);
  child = 0;
  return status;
}

}  // namespace

ProgramRunner::ProgramRunner(Program program)
    : program_(std::move(program)), exchange_(std::filesystem::absolute(folder_.path())) {}

ProgramRunner::Result ProgramRunner::run(const Assignment& assignment,
                                         const std::map<std::string, std::string>& variables) {
  exchange_.assign(assignment);
  const int status = spawn_and_wait(program_, environment_with(exchange_.folder(), variables));
  Result result{.answer = exchange_.answer()};
  if (result.answer && !result.answer->error.empty()) throw Error("{}", result.answer->error);
  if (WIFSIGNALED(status)) {
    result.signal = WTERMSIG(status);
    result.ending = fmt::format("was ended by signal {}", result.signal);
  } else {
    // A shell in between reports its child's signal this way.
    result.signal = std::max(0, WEXITSTATUS(status) - kSignalExitBase);
    result.ending = fmt::format("exited with code {}", WEXITSTATUS(status));
  }
  if (stop_signal != 0 && result.answer && result.answer->if_crashed) result.answer.reset();
  return result;
}

Outcome ProgramRunner::interrupted_or_throw(const Result& result) const {
  if (stop_signal != 0) return {.status = Status::kInterrupted, .signal = stop_signal};
  throw Error(
      "{} {} before trainback had its result. It has to reach a recorded loop, such as run.steps "
      "or run.fit; its own output may say why it did not",
      program_.words.front(), result.ending);
}

}  // namespace trainback
