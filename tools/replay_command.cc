#include "replay/condition.h"
#include "replay/launches.h"
#include "tools/opening.h"
#include "tools/processes.h"
#include "tools/stepper.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

// From state 0 a program has all that it does not track, so that shows only after a restore.
Outcome with_restore_tried(const Recording& run, const Rerunner& rerun, const Outcome& whole) {
  constexpr int64_t kStepsTried = 32;
  int64_t from = 0;
  for (const int64_t saved : run.saved_steps()) {
    // Two steps if there are as many: a wrong update may show only in the next loss.
    if (saved + (from == 0 ? 0 : 1) < whole.step) from = saved;
  }
  if (from == 0 || !changed_steps(run.info()).empty()) return whole;  // It has restored one.
  note(fmt::format("starting it again from snapshot {}, to see that this holds all its state",
                   from));
  Outcome part = rerun({.from = from, .to = std::min(whole.step, from + kStepsTried)}).outcome;
  if (part.divergence) {
    part.divergence->message = fmt::format(
        "the steps repeat from state 0 but not from snapshot {}, so the program keeps state that "
        "is not tracked; `trainback check` looks for it",
        from);
  }
  return part.divergence || part.status == Status::kInterrupted ? part : whole;
}

// A replay ends where the run departed from its recording. Each stretch beyond is judged by itself.
Outcome replay_in_stretches(const Recording& run, const Rerunner& rerun, ReplayOptions options) {
  const std::vector<int64_t> changed = changed_steps(run.info());
  const int64_t to = options.to.value_or(run.end() + (run.failure() || run.crashed() ? 1 : 0));
  Outcome whole = rerun(options).outcome;
  while (options.verify && whole.status == Status::kOk && !whole.findings.stop && whole.step < to &&
         whole.step > options.from && std::ranges::binary_search(changed, whole.step)) {
    const auto next = std::ranges::lower_bound(run.saved_steps(), whole.step);
    if (next == run.saved_steps().end() || *next >= to) break;
    options.from = *next;
    Outcome part = rerun(options).outcome;
    part.verified_steps = part.verified_steps.value_or(0) + whole.verified_steps.value_or(0);
    part.findings.watched.insert(part.findings.watched.begin(), whole.findings.watched.begin(),
                                 whole.findings.watched.end());
    whole = std::move(part);
  }
  return whole;
}

class ReplayCommand : public Command {
 public:
  Help help() const override {
    return {
        "replay", "Run recorded steps again and check them; by default, go to the failure",
        "  trainback replay runs/a                      the failure, at once\n"
        "  trainback replay failure.tbk                 the same from a bundle\n"
        "  trainback replay runs/a --from 0             every step, checked against the journal\n"
        "  trainback replay runs/a --from 900 --to 950 --watch 'gradient/*.weight'\n"
        "  trainback replay runs/a --break 'loss > 5'\n"
        "  trainback replay runs/a --set optimizer.lr=1e-4     try a fix\n"
        "  trainback replay runs/b -- python train.py   a run that your own script recorded"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", path_, "The run or the bundle, which is never changed");
    arguments.count("--from", "T", from_, "Start at state T (default: the nearest snapshot)");
    arguments.count("--to", "T", to_, "Stop at state T (default: the failure, or the end)");
    arguments.repeated("--set", "KEY=VALUE", stepper_.changes,
                       "Try a changed setting; nothing is verified");
    arguments.repeated("--watch", "PATTERN", inquiry_.watch,
                       "Show these tensors, activations or gradients at each step");
    arguments.repeated("--break", "CONDITION", inquiry_.break_when,
                       "Stop at the first step in which this holds");
    arguments.flag("--gdb", stepper_.gdb, "Run under gdb, which stops before the failing step");
    arguments.flag("--pdb", stepper_.pdb, "Open Python's debugger on the frame that fails");
    stepper_.declare(arguments);
  }

  Result run() override {
    if (is_follower()) return {};  // Under mpirun, one process replays.
    if (const auto exchange = Exchange::offered(); exchange && path_ == kServedPath) {
      stepper_.serve(*exchange);
      return {};
    }
    for (const std::string& text : inquiry_.break_when) std::ignore = Condition(text);
    Recording run = open_recording(path_);
    if (to_ && *to_ <= run.end()) run = run.at_past_failure(*to_ - 1).value_or(run);
    if (stepper_.gdb) prepare_gdb(run);
    const bool verify = stepper_.changes.empty();
    if (!verify) {
      note("with --set this is another run, so replay cannot verify it against the journal");
    }
    const Rerunner rerun = stepper_.rerunner(run);
    Outcome outcome = replay_in_stretches(
        run, rerun, {.from = from_, .to = to_, .verify = verify, .inquiry = inquiry_});
    const bool program_began_at_zero =
        !stepper_.program.words.empty() && from_ && run.saved_before(*from_) == 0;
    if (program_began_at_zero && !stepper_.pdb && !stepper_.gdb &&
        outcome.reproduced == Reproduced::kIdentical) {
      outcome = with_restore_tried(run, rerun, outcome);
    }
    Result result = replay_result(outcome);
    if (outcome.failure && verify && !outcome.divergence && run.folder() != nullptr) {
      result.text += how_to_bundle(run.path(), stepper_.program.words);
    }
    return result;
  }

 private:
  void prepare_gdb(const Recording& run) {
    if (stepper_.pdb) throw Error("choose one of --gdb and --pdb");
    if (!run.failure() && !run.crashed()) {
      throw Error("--gdb stops before the failing step, and {} has none", path_);
    }
    note(fmt::format("gdb will stop with SIGTRAP just before step {}; `continue` runs that step",
                     run.end()));
    inquiry_.trap = true;
  }

  std::string path_;
  std::optional<int64_t> from_;
  std::optional<int64_t> to_;
  Inquiry inquiry_;
  Stepper stepper_;
};

}  // namespace

std::unique_ptr<Command> make_replay_command() { return std::make_unique<ReplayCommand>(); }

}  // namespace trainback
