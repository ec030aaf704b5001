#include "debug/bisect.h"

#include "debug/open.h"
#include "debug/runners/python_command.h"

namespace trainback::debug {
namespace {

// One program replays both runs, whichever folder it names itself.
std::unique_ptr<Runner> runner_for(const Recording& run, RunnerOptions options) {
  options.any_folder = true;
  return make_runner(run.info(), options);
}

BisectedRun bisected(const Recording& run, Runner& runner) {
  const std::optional<Facts> settings = runner.portable_settings(run);
  return {run, runner.replay_function(run), settings.value_or(Facts()), settings.has_value(),
          runner.traits().can_replay && run.info().client == kPythonClient};
}

BisectResult bisect_recordings(const Recording& a, const Recording& b,
                               const RunnerOptions& options) {
  const std::unique_ptr<Runner> runner_a = runner_for(a, options);
  const std::unique_ptr<Runner> runner_b = runner_for(b, options);
  return find_first_difference(bisected(a, *runner_a), bisected(b, *runner_b), options.notify);
}

Snapshot state_of(const SnapshotOrRecording& compared, int64_t step, const RunnerOptions& options) {
  const auto* run = std::get_if<Recording>(&compared);
  if (run == nullptr) return std::get<Snapshot>(compared);
  return state_at(*run, runner_for(*run, options)->replay_function(*run), step, options.notify);
}

}  // namespace

BisectResult bisect(const BisectOptions& options) {
  return bisect_recordings(open_recording(options.a), open_recording(options.b), options.runner);
}

DiffResult diff(const DiffOptions& options) {
  const SnapshotOrRecording a = open_any(options.a);
  const SnapshotOrRecording b = open_any(options.b);
  std::optional<int64_t> step = options.step;
  for (const SnapshotOrRecording* one : {&a, &b}) {
    const auto* snapshot = std::get_if<Snapshot>(one);
    if (snapshot == nullptr) continue;
    if (options.step && options.step != snapshot->step) {
      throw Error("{} holds state {} only", (one == &a ? options.a : options.b).string(),
                  snapshot->step);
    }
    step = snapshot->step;
  }
  if (!step)
    return bisect_recordings(std::get<Recording>(a), std::get<Recording>(b), options.runner);
  const Snapshot in_a = state_of(a, *step, options.runner);
  const Snapshot in_b = state_of(b, *step, options.runner);
  return StateDiff{in_a.step, in_b.step,
                   in_a.digest == in_b.digest ? std::optional(in_a.digest) : std::nullopt,
                   diff_states(in_a.state, in_b.state)};
}

}  // namespace trainback::debug
