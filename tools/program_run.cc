#include "tools/program_run.h"

#include "engine/train/trainer.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

// Python fixes the order of its sets as it starts, so the script cannot see to this itself. It is
// the one variable that a run may set, and only to a number.
std::map<std::string, std::string> hash_seed_of(const RunFolder& run) {
  const auto& facts = run.info().environment;
  const auto seed = facts.find("PYTHONHASHSEED");
  if (seed == facts.end() || seed->second.find_first_not_of("0123456789") != std::string::npos) {
    return {};
  }
  return {*seed};
}

// The program said in advance how it would die, but could not know of what.
void confirm_crash(Outcome& outcome, const RunFolder& run, const ProgramRunner::Result& result) {
  if (!outcome.failure) return;
  const auto recorded = run.failure();
  // A launcher of several processes does not pass on the signal that ended one.
  if (recorded && result.signal == 0 && run.info().environment.contains("processes")) {
    outcome.failure->message = recorded->failure.message;
    return;
  }
  outcome.failure->message = result.signal != 0
                                 ? crash_failure(result.signal, {}).message
                                 : "it " + result.ending + " in the middle of the step";
  if (recorded && recorded->failure.message != outcome.failure->message) {
    outcome.reproduced = Reproduced::kNo;
  }
}

Outcome replay(ProgramRunner& runner, const RunFolder& run, Assignment assignment) {
  assignment.task = Assignment::Task::kReplay;
  assignment.run = std::filesystem::absolute(run.path());
  const ProgramRunner::Result result = runner.run(assignment, hash_seed_of(run));
  if (!result.answer) return runner.interrupted_or_throw(result);
  Outcome outcome = result.answer->outcome;
  if (result.answer->if_crashed) confirm_crash(outcome, run, result);
  if (outcome.divergence && outcome.divergence->records.empty()) {
    outcome.divergence->message +=
        ". If the program is unchanged, it may keep state that is not tracked: `trainback check` "
        "looks for it";
  }
  return outcome;
}

// From state 0 a program has all that it does not track, so that shows only after a restore.
Outcome with_restore_tried(ProgramRunner& runner, const RunFolder& run, const Outcome& whole) {
  constexpr int64_t kStepsTried = 32;
  int64_t from = 0;
  for (const SnapshotListing& listed : run.snapshots()) {
    // Two steps if there are as many: a wrong update may show only in the next loss.
    if (listed.step + (from == 0 ? 0 : 1) < whole.step) from = listed.step;
  }
  if (from == 0) return whole;
  note(fmt::format("starting it again from snapshot {}, to see that this holds all its state",
                   from));
  Outcome part =
      replay(runner, run, {.from = from, .to = std::min(whole.step, from + kStepsTried)});
  if (part.divergence) {
    part.divergence->message = fmt::format(
        "the steps repeat from state 0 but not from snapshot {}, so the program keeps state that "
        "is not tracked; `trainback check` looks for it",
        from);
  }
  return part.divergence || part.status == Status::kInterrupted ? part : whole;
}

}  // namespace

bool needs_program(const RunFolder& run, const Program& program) {
  const std::string folder = shell_word(run.path().string());
  if (run.info().client == kEngineClient) {
    if (program.words.empty()) return false;
    throw Error("{} was trained from a run file, and needs no command after --", folder);
  }
  if (!program.words.empty()) return true;
  throw Error(
      "{} was recorded by a program ({}), and only that program can run its steps: name it after "
      "--, as in `trainback replay {} -- python train.py`",
      folder, run.info().client, folder);
}

Outcome replay_in_program(const RunFolder& run, const Program& program, Assignment wanted) {
  ProgramRunner runner(program);
  const Outcome outcome = replay(runner, run, wanted);
  const auto saved = run.snapshots();
  const bool began_at_zero = wanted.from && saved.size() > 1 && wanted.from < saved[1].step;
  if (!began_at_zero || wanted.debug || outcome.reproduced != Reproduced::kIdentical)
    return outcome;
  return with_restore_tried(runner, run, outcome);
}

std::pair<Outcome, State> state_from_program(const RunFolder& run, const Program& program,
                                             int64_t step) {
  ProgramRunner runner(program);
  const Outcome outcome = replay(runner, run, {.to = step, .save_at = step});
  require_reached(outcome, step);
  return {outcome, read_snapshot(runner.exchange().state_file()).state};
}

}  // namespace trainback
