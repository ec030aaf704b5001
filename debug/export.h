// Writes a state of the engine or of a Python script as safetensors, with PyTorch's names and
// shapes.
#pragma once

#include "debug/runners/options.h"
#include "engine/train/export.h"

namespace trainback::debug {

struct ExportOptions {
  Path run;
  Path out;
  std::optional<int64_t> step;       // By default, that of the last snapshot.
  ExportSelection selection;         // For the engine.
  std::optional<std::string> model;  // Which of a script's modules.
  bool tied_once = false;            // A script's tied weights stand under their first name alone.
  RunnerOptions runner;
};

struct ExportResult {
  Outcome state;  // The step, the digest and the metrics of the state that was written.
  size_t tensors = 0;
};

ExportResult export_state(const ExportOptions& options);

}  // namespace trainback::debug
