#include "debug/export.h"

#include "debug/open.h"
#include "debug/runners/python_command.h"
#include "debug/runners/runner.h"
#include "debug/script_weights.h"
#include "engine/model/safetensors.h"

namespace trainback::debug {
namespace {

void write_tensors(const Path& path, const State& tensors, int64_t step) {
  write_safetensors(path, tensors, {{"format", "pt"}, {"step", std::to_string(step)}});
}

ExportResult export_from_script(const Recording& run, const ExportOptions& options) {
  const ExportSelection& more = options.selection;
  if (more.average || more.optimizer || more.batch || more.gradients) {
    throw Error(
        "--optimizer, --batch, --gradients and --average apply only to the engine. In Python, "
        "trainback.open reads the whole of a script's state");
  }
  const Notify& notify = options.runner.notify;
  const std::unique_ptr<Runner> runner = make_runner(run.info(), options.runner);
  const std::optional<Snapshot> saved =
      options.step ? state_at(run, runner->replay_function(run), *options.step, notify)
                   : run.load_nearest(kEndless, notify);
  if (!saved) throw Damage("{} has no whole snapshot", run.path().string());
  const State tensors = script_weights(saved->state, options.model, options.tied_once, notify);
  write_tensors(options.out, tensors, saved->step);
  return {{.step = saved->step, .digest = saved->digest, .metrics = saved->metrics},
          tensors.entries().size()};
}

}  // namespace

ExportResult export_state(const ExportOptions& options) {
  if (path_exists(options.run) && !is_folder(options.run)) {
    const Recording bundle = open_recording(options.run);
    if (bundle.info().client == kPythonClient) return export_from_script(bundle, options);
  }
  const RunFolder folder = open_run(options.run);
  if (folder.info().client == kPythonClient) {
    return export_from_script(Recording::despite_damage(folder, options.runner.notify), options);
  }
  if (options.model || options.tied_once || !options.runner.program.words.empty()) {
    throw Error("--model, --tied-once and a program after -- are for the run of a Python script");
  }
  const int64_t step = options.step.value_or(last_saved_step(folder));
  RecordedEngine engine(folder, options.runner);
  if (options.selection.batch || options.selection.gradients) engine.require_recorded_batch(step);
  const Outcome reached = engine.go_to(step);
  const State tensors =
      export_tensors(engine.trainer(), engine.run_file(), engine.data_folder(), options.selection);
  write_tensors(options.out, tensors, step);
  return {{.step = step, .digest = reached.digest, .metrics = reached.metrics},
          tensors.entries().size()};
}

}  // namespace trainback::debug
