// A trainer's state as tensors with PyTorch's names and shapes.
#pragma once

#include "engine/train/trainer.h"

namespace trainback {

struct ExportSelection {
  bool average = false;    // The average of the weights, in their place.
  bool optimizer = false;  // NAME.SLOT, and optimizer.step.
  bool batch = false;      // batch.FIELD of the next step, as the pipeline gives it.
  bool gradients = false;  // NAME.grad of that step before clipping, and its `output`.
};

// `run_file` and `folder` are those that the trainer was made from. Leaves it as it was.
State export_tensors(Trainer& trainer, const RunFile& run_file, const Path& folder,
                     const ExportSelection& options);

}  // namespace trainback
