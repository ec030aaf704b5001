#include "debug/runners/child_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/bucket.h"
#include "debug/isolation/isolation.h"
#include "debug/isolation/trackers.h"
#include "debug/runners/backtrace.h"
#include "debug/runners/python_command.h"
#include "replay/program/gpu_kernel.h"
#include "replay/program/lone_rank.h"
#include "replay/verify/launches.h"
#include "replay/verify/portability.h"
#include "replay/verify/record_facts.h"
#include "snapshot/run/rank_failures.h"

namespace trainback::debug {
namespace {

using isolation::stop_signal;

constexpr int kSignalExitBase = 128;
constexpr const char* kLoneRankVariable = "TRAINBACK_LONE_RANK";
constexpr const char* kForkVariable = "TRAINBACK_FORK";

// The rank that a script is to stand in for, unless a launcher starts it as one of several. Then
// come the number of ranks, the number on a machine or 0 if the script started them itself, and
// whether they had GPUs. A script that starts its own ranks goes on doing so for a run's folder.
std::optional<std::string> lone_rank_for(const ProgramRequest& request, const Recording& run) {
  const std::optional<int64_t> rank = rank_to_stand_in_for(request, run);
  if (!rank || run.info().client != kPythonClient) return std::nullopt;
  const Environment recorded = launch_at(run.info(), run.end()).environment;
  const auto local = recorded.facts.find(kLocalProcessesFact);
  if (local == recorded.facts.end() && run.bundle() == nullptr) return std::nullopt;
  const int64_t on_a_machine =
      local == recorded.facts.end() ? 0 : std::strtoll(local->second.c_str(), nullptr, 10);
  return fmt::format("{} {} {} {:d}", *rank, recorded.processes.value_or(1), on_a_machine,
                     recorded.facts.contains("gpu"));
}

// A command in which no script can be found, such as a shell script, runs as it is.
std::vector<std::string> with_recorder_if_possible(const std::vector<std::string>& words) try {
  return with_recorder(words);
} catch (const Error&) {
  return words;
}

// Python fixes the order of its sets at startup, so a script cannot set this itself. It is the only
// variable that a run may set, and only to a number.
isolation::Variables hash_seed_variable(const Environment& recorded) {
  const std::optional<std::string>& seed = recorded.hash_seed;
  if (!seed || seed->find_first_not_of("0123456789") != std::string::npos) return {};
  return {{"PYTHONHASHSEED", *seed}};
}

// The program replied before the step that crashed, so its reply lacks the signal.
void confirm_crash(Outcome& outcome, const Recording& run, const ChildProcess::Ending& ending) {
  if (!outcome.failure) return;
  // A launcher of several processes does not pass on the signal that ended one.
  if (run.failure() && ending.signal == 0 && run.info().environment.processes) {
    outcome.failure->message = run.failure()->failure.message;
    return;
  }
  const std::string unknown = crash_failure(0, {}).message;
  outcome.failure->message = ending.signal != 0
                                 ? crash_failure(ending.signal, {}).message
                                 : "it " + ending.description + " in the middle of the step";
  const std::string recorded(run.failure() ? message_without_rank(run.failure()->failure)
                                           : unknown);
  const bool is_same = recorded == unknown || recorded == outcome.failure->message;
  if (const auto rank = run.failure() ? rank_of(run.failure()->failure) : std::nullopt) {
    outcome.failure = on_rank(*rank, *outcome.failure);
  }
  if (!is_same) {
    outcome.reproduced = Reproduced::kNo;
  }
}

}  // namespace

ChildProcess::ChildProcess(ProgramCommand command, const RunnerOptions& options)
    : command_(std::move(command)), options_(options), channel_(folder_.path()) {}

// Returns the status from waitpid.
int ChildProcess::start_and_wait(bool trains, const Environment& recorded) const {
  isolation::Variables variables;
  for (char** line = environ; *line != nullptr; ++line) {
    const std::string_view text(*line);
    const size_t sign = text.find('=');
    if (sign != text.npos) variables[std::string(text.substr(0, sign))] = text.substr(sign + 1);
  }
  for (const auto& [name, value] : hash_seed_variable(recorded)) {
    if (variables[name].empty()) variables[name] = value;
  }
  variables.erase(kPortableVariable);
  if (is_portable(recorded)) variables[kPortableVariable] = "1";
  if (recorder_) variables[kRecordVariable] = recorder_->json();
  if (waits_for_kernels_) variables.try_emplace("CUDA_LAUNCH_BLOCKING", "1");
  variables.erase(kForkVariable);
  if (!fork_.empty()) variables[kForkVariable] = fork_.string();
  variables[kChannelVariable] = channel_.folder().string();
  if (!trains) isolation::switch_off_trackers(variables, channel_.folder());
  const bool is_isolated = !trains && !command_.allows_writes;
  variables[isolation::kIsolatedVariable] = is_isolated ? "1" : "";

  std::vector<std::string> words = recorder_ ? with_recorder(command_.words) : command_.words;
  if (lone_rank_) {
    variables[kLoneRankVariable] = *lone_rank_;
    words = with_recorder_if_possible(words);
  }
  if (options_.gdb) words.insert(words.begin(), {"gdb", "-quiet", "-ex", "run", "--args"});
  const isolation::Invocation invocation{std::move(words), std::move(variables),
                                         command_.may_use_stdout};
  if (options_.handle_signals) isolation::pass_signals_on();
  if (!is_isolated) return isolation::run_child(invocation);
  return isolation::run_isolated(invocation, channel_.folder(), options_.gdb);
}

ChildProcess::Ending ChildProcess::run(const ProgramRequest& request, const Environment& recorded) {
  channel_.send_request(request);
  const int status = start_and_wait(request.task == ProgramRequest::Task::kRecord, recorded);
  Ending ending{.reply = channel_.reply()};
  if (ending.reply && !ending.reply->error.empty()) throw Error("{}", ending.reply->error);
  if (WIFSIGNALED(status)) {
    ending.signal = WTERMSIG(status);
    ending.description = fmt::format("was ended by signal {}", ending.signal);
  } else {
    // A shell in between reports its child's signal this way.
    ending.signal = std::max(0, WEXITSTATUS(status) - kSignalExitBase);
    ending.description = fmt::format("exited with code {}", WEXITSTATUS(status));
  }
  if (stop_signal() != 0 && ending.reply && ending.reply->if_crashed) ending.reply.reset();
  return ending;
}

ReplayOutput ChildProcess::replay(const Recording& recording, const ReplayerOptions& options) {
  const bool in_memory = recording.path().empty();
  const ProgramRequest request{
      .run = in_memory ? channel_.folder() / "bundle.tbk" : absolute_path(recording.path()),
      .from = options.from,
      .to = options.to,
      .debug = options_.pdb,
      .any_folder = options_.any_folder,
      .verify = options.verify,
      .may_end_early = options.may_end_early,
      .seconds = options.seconds,
      .probes = options.probes,
      .shortcut = options.shortcut,
      .cache_at = options.cache_at};
  if (in_memory) write_bundle(request.run, *recording.bundle());
  recorder_ = record_settings_of(recording);
  if (recorder_) recorder_->folder = request.run;
  if (recorder_ && options.shortcut) recorder_->route = route_in(options.shortcut->file);
  lone_rank_ = lone_rank_for(request, recording);
  waits_for_kernels_ = recording.failure() && recording.failure()->failure.where == kGpuKernel;

  const Ending ending =
      run(request, launch_at(recording.info(), replayed_step(request, recording)).environment);
  if (!ending.reply) {
    // Quitting the debugger before the step ends is no error.
    return {options.probes.trap ? Outcome{.status = Status::kInterrupted, .signal = SIGTRAP}
                                : interrupted_or_throw(ending)};
  }
  ReplayOutput output{ending.reply->outcome};
  channel_.collect(output);
  if (ending.reply->if_crashed && options.probes.trap) {
    output.outcome.reproduced.reset();  // The exit status is gdb's, and says nothing of the crash.
  } else if (ending.reply->if_crashed) {
    confirm_crash(output.outcome, recording, ending);
    output.outcome.probe_results.backtrace = name_frames(channel_.frames_file());
  }
  return output;
}

Outcome ChildProcess::interrupted_or_throw(const Ending& ending) const {
  if (stop_signal() != 0) return {.status = Status::kInterrupted, .signal = stop_signal()};
  throw Error(
      "{} {} before trainback had its result. It has to reach {}; its own output may say why it "
      "did not",
      options_.gdb ? "gdb" : command_.words.front(), ending.description,
      recorder_ ? "its training loop" : "a recorded loop, such as run.steps or run.fit");
}

}  // namespace trainback::debug
