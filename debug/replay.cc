#include "debug/replay.h"

#include <algorithm>

#include "base/text.h"
#include "debug/open.h"
#include "debug/runners/python_command.h"
#include "debug/search/cause.h"
#include "debug/search/second_look.h"
#include "replay/probes/condition.h"
#include "replay/verify/launches.h"
#include "replay/verify/record_facts.h"

namespace trainback::debug {
namespace {

// A replay from state 0 never restores a snapshot, so it cannot reveal untracked state. This also
// replays a few steps from a late snapshot.
Outcome with_restore_tried(const Recording& run, const ReplayFunction& replay, const Outcome& whole,
                           const Notify& notify) {
  constexpr int64_t kStepsTried = 32;
  int64_t from = 0;
  for (const int64_t saved : run.saved_steps()) {
    // Two steps if there are as many: a wrong update may show only in the next loss.
    if (saved + (from == 0 ? 0 : 1) < whole.step) from = saved;
  }
  if (from == 0 || !changed_steps(run.info()).empty()) return whole;  // A snapshot was restored.
  notify(fmt::format(
      "starting the program again from snapshot {}, to check that snapshots hold all its state",
      from));
  Outcome part = replay({.from = from, .to = std::min(whole.step, from + kStepsTried)}).outcome;
  if (part.divergence) {
    const Environment& environment = run.info().environment;
    part.divergence->message = fmt::format(
        "the steps repeat from state 0 but not from snapshot {}, so {}", from,
        made_by_record(environment)
            ? hidden_state_hint(environment)
            : "the program keeps state that is not tracked; `trainback check` looks for it");
  }
  part.probe_results.printed = whole.probe_results.printed;
  return part.divergence || part.status == Status::kInterrupted ? part : whole;
}

// A replay ends at a step where the run was changed. This goes on from the next snapshot after
// each.
Outcome replay_in_stretches(const Recording& run, const ReplayFunction& replay,
                            ReplayerOptions options) {
  const std::vector<int64_t> changed = changed_steps(run.info());
  const int64_t to = options.to.value_or(run.end() + (run.failure() || run.crashed() ? 1 : 0));
  Outcome whole = replay(options).outcome;
  while (options.verify && whole.status == Status::kOk && !whole.probe_results.stop &&
         whole.step < to && whole.step > options.from &&
         std::ranges::binary_search(changed, whole.step)) {
    const auto next = std::ranges::lower_bound(run.saved_steps(), whole.step);
    if (next == run.saved_steps().end() || *next >= to) break;
    options.from = *next;
    Outcome part = replay(options).outcome;
    part.verified_steps = part.verified_steps.value_or(0) + whole.verified_steps.value_or(0);
    part.probe_results.watched.insert(part.probe_results.watched.begin(),
                                      whole.probe_results.watched.begin(),
                                      whole.probe_results.watched.end());
    part.probe_results.printed.insert(part.probe_results.printed.begin(),
                                      whole.probe_results.printed.begin(),
                                      whole.probe_results.printed.end());
    whole = std::move(part);
  }
  return whole;
}

void prepare_gdb(const Recording& run, const ReplayOptions& options) {
  if (options.runner.pdb) throw Error("choose one of --gdb and --pdb");
  if (!run.failure() && !run.crashed()) {
    throw Error("--gdb stops before the failing step, and {} has none", options.path.string());
  }
  options.runner.notify(fmt::format(
      "gdb will stop with SIGTRAP just before step {}; `continue` runs that step", run.end()));
}

}  // namespace

ReplayResult replay(const ReplayOptions& options) {
  const Notify& notify = options.runner.notify;
  for (const std::string& text : options.probes.break_when) std::ignore = Condition(text);
  Recording run = open_recording(options.path);
  const bool prints = !options.probes.print.empty();
  if (prints && run.info().client != kPythonClient) {
    throw Error(
        "--print evaluates Python, and {} was not recorded by a Python script; --watch shows its "
        "tensors",
        options.path.string());
  }
  if (options.to && *options.to <= run.end())
    run = run.at_past_failure(*options.to - 1).value_or(run);
  ReplayerOptions range{.from = options.from,
                        .to = options.to,
                        .verify = options.runner.changes.empty(),
                        .probes = options.probes};
  if (options.runner.gdb) {
    prepare_gdb(run, options);
    range.probes.trap = true;
  }
  if (!range.verify)
    notify("with --set this is another run, so replay cannot verify it against the journal");

  const std::unique_ptr<Runner> runner = make_runner(run.info(), options.runner);
  const ReplayFunction replay_run = runner->replay_function(run);
  const bool in_debugger = options.runner.gdb || options.runner.pdb;
  Outcome outcome = replay_in_stretches(
      run, in_debugger ? replay_run : with_second_look(replay_run, notify), range);
  if (prints && outcome.probe_results.printed.empty()) {
    notify("no step was completed, so nothing was printed; give --from an earlier state");
  }
  const bool began_at_zero = options.from && run.saved_before(*options.from) == 0;
  if (began_at_zero && !in_debugger && !runner->traits().tracks_all_state &&
      outcome.reproduced == Reproduced::kIdentical) {
    outcome = with_restore_tried(run, replay_run, outcome, notify);
  }
  const bool can_report =
      outcome.failure && range.verify && !outcome.divergence && run.folder() != nullptr;
  return {std::move(outcome), can_report ? std::optional(run.path()) : std::nullopt};
}

ExplainResult explain(const ExplainOptions& options) {
  const Recording run = open_recording(options.path);
  const std::unique_ptr<Runner> runner = make_runner(run.info(), options.runner);
  if (run.failure()) {
    const ReplayFunction replay =
        with_second_look(runner->replay_function(run), options.runner.notify);
    TracedFailure cause = trace_cause(run, replay);
    if (run.info().client == kPythonClient) {
      blame_by_subsets(cause.outcome, replay, options.runner.notify);
    }
    return {std::move(cause.outcome)};
  }
  if (run.crashed()) return {runner->replay(run, {}).outcome};
  throw Error(
      "{} has no failure to explain. For a spike in its loss, try: {}", options.path.string(),
      command_line("replay", options.path, "--break 'loss > 5'", options.runner.program.words));
}

}  // namespace trainback::debug
