#include "tools/program_run.h"

#include <csignal>

#include "replay/launches.h"
#include "tools/backtrace.h"

namespace trainback {
namespace {

// Python fixes the order of its sets as it starts, so the script cannot see to this itself. It is
// the one variable that a run may set, and only to a number.
std::map<std::string, std::string> hash_seed_of(const Launch& launch) {
  const Facts& facts = launch.environment;
  const auto seed = facts.find("PYTHONHASHSEED");
  if (seed == facts.end() || seed->second.find_first_not_of("0123456789") != std::string::npos) {
    return {};
  }
  return {*seed};
}

// The program said in advance how it would die, but could not know of what.
void confirm_crash(Outcome& outcome, const Recording& run, const ProgramRunner::Result& result) {
  if (!outcome.failure) return;
  // A launcher of several processes does not pass on the signal that ended one.
  if (run.failure() && result.signal == 0 && run.info().environment.contains("processes")) {
    outcome.failure->message = run.failure()->failure.message;
    return;
  }
  const std::string unknown = crash_failure(0, {}).message;
  outcome.failure->message = result.signal != 0
                                 ? crash_failure(result.signal, {}).message
                                 : "it " + result.ending + " in the middle of the step";
  const std::string recorded = run.failure() ? run.failure()->failure.message : unknown;
  if (recorded != unknown && recorded != outcome.failure->message) {
    outcome.reproduced = Reproduced::kNo;
  }
}

}  // namespace

Outcome record_in_program(const RunFolder& run, const Program& program,
                          std::optional<int64_t> until) {
  ProgramRunner runner(program);
  const ProgramRunner::Result result = runner.run({.task = Assignment::Task::kRecord,
                                                   .run = std::filesystem::absolute(run.path()),
                                                   .to = until},
                                                  hash_seed_of(launch_at(run.info(), kEndless)));
  if (result.answer) return result.answer->outcome;
  const Recording left(RunFolder(run.path()));
  if (!left.crashed() || !left.failure()) return runner.interrupted_or_throw(result);
  return {.status = Status::kFailed, .step = left.end(), .failure = left.failure()->failure};
}

Rerun rerun_in_program(const Recording& run, const Program& program, const ReplayOptions& options,
                       Assignment base) {
  ProgramRunner runner(program);
  const Exchange& exchange = runner.exchange();
  Assignment assignment = std::move(base);
  assignment.task = Assignment::Task::kReplay;
  assignment.run =
      run.path().empty() ? exchange.folder() / "bundle.tbk" : std::filesystem::absolute(run.path());
  if (run.path().empty()) write_bundle(assignment.run, *run.bundle());
  assignment.from = options.from;
  assignment.to = options.to;
  assignment.verify = options.verify;
  assignment.may_end_early = options.may_end_early;
  assignment.seconds = options.seconds;
  assignment.inquiry = options.inquiry;

  const ProgramRunner::Result result =
      runner.run(assignment, hash_seed_of(launch_at(run.info(), replayed_step(assignment, run))));
  if (!result.answer) {
    // Whoever leaves the debugger early has seen what they came for.
    return {options.inquiry.trap ? Outcome{.status = Status::kInterrupted, .signal = SIGTRAP}
                                 : runner.interrupted_or_throw(result)};
  }
  Rerun rerun{result.answer->outcome};
  exchange.collect(rerun);
  if (result.answer->if_crashed && options.inquiry.trap) {
    rerun.outcome.reproduced.reset();  // How it ended is between the user and the debugger.
  } else if (result.answer->if_crashed) {
    confirm_crash(rerun.outcome, run, result);
    rerun.outcome.findings.backtrace = name_frames(exchange.frames_file());
  }
  return rerun;
}

}  // namespace trainback
