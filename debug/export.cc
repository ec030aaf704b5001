#include "debug/export.h"

#include "debug/open.h"
#include "debug/runners/engine.h"
#include "engine/model/safetensors.h"

namespace trainback::debug {

ExportResult export_state(const ExportOptions& options) {
  const RunFolder folder = open_run(options.run);
  const int64_t step = options.step.value_or(last_saved_step(folder));
  RecordedEngine engine(folder, options.runner);
  if (options.selection.batch || options.selection.gradients) engine.require_recorded_batch(step);
  const Outcome reached = engine.go_to(step);
  const State tensors =
      export_tensors(engine.trainer(), engine.run_file(), engine.data_folder(), options.selection);
  write_safetensors(options.out, tensors, {{"format", "pt"}, {"step", std::to_string(step)}});
  return {{.step = step, .digest = reached.digest, .metrics = reached.metrics},
          tensors.entries().size()};
}

}  // namespace trainback::debug
