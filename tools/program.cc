#include "tools/program.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "snapshot/error.h"
#include "tools/isolation/isolation.h"
#include "tools/isolation/trackers.h"

namespace trainback {
namespace {

using isolation::stop_signal;

constexpr int kSignalExitBase = 128;

// Returns the status from waitpid.
int start_and_wait(const Program& program, const Path& exchange, isolation::Variables variables) {
  for (char** line = environ; *line != nullptr; ++line) {
    const std::string_view text(*line);
    const size_t sign = text.find('=');
    if (sign != text.npos) variables[std::string(text.substr(0, sign))] = text.substr(sign + 1);
  }
  variables[kAssignmentVariable] = exchange.string();
  if (!program.trains) isolation::switch_off_trackers(variables, exchange);

  const isolation::Invocation invocation{program.words, std::move(variables),
                                         program.may_use_stdout};
  isolation::pass_signals_on();
  if (program.trains || program.allows_writes) return isolation::run_child(invocation);
  return isolation::run_isolated(invocation, exchange, program.is_debugger);
}

}  // namespace

ProgramRunner::ProgramRunner(Program program)
    : program_(std::move(program)), exchange_(std::filesystem::absolute(folder_.path())) {}

ProgramRunner::Result ProgramRunner::run(const Assignment& assignment,
                                         const std::map<std::string, std::string>& variables) {
  exchange_.assign(assignment);
  const int status = start_and_wait(program_, exchange_.folder(), variables);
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
  if (stop_signal() != 0 && result.answer && result.answer->if_crashed) result.answer.reset();
  return result;
}

Outcome ProgramRunner::interrupted_or_throw(const Result& result) const {
  if (stop_signal() != 0) return {.status = Status::kInterrupted, .signal = stop_signal()};
  throw Error(
      "{} {} before trainback had its result. It has to reach a recorded loop, such as run.steps "
      "or run.fit; its own output may say why it did not",
      program_.words.front(), result.ending);
}

}  // namespace trainback
