// Trains a run file with layers and pipeline stages of your own.
//
// docs/cpp.md lists what is public. Any other name that comes with this header may change.
#pragma once

#include <filesystem>

#include "base/error.h"
#include "engine/data/stage.h"
#include "engine/layers/layer.h"
#include "replay/verify/outcome.h"

namespace trainback {

struct TrainOptions {
  std::vector<LayerType> layers;  // Beside the built-in ones.
  std::vector<StageType> stages;
  std::optional<int> threads;  // All cores by default.
  Notify notify;               // By default, to standard error.
};

// Records to `folder`, going on from its newest snapshot, or replays when the `trainback` command
// has started the program. It handles signals as RunOptions::handle_signals says. Throws Error,
// with nothing written, for a run file or data that is unusable, or is not what the run began with.
Outcome train(const std::filesystem::path& run_file, const std::filesystem::path& folder,
              const TrainOptions& options = {});

// For a stage: makes the field float32, and returns its values to be changed in place. Throws
// BadRecord for bytes that have not been decoded.
std::span<float> floats_of(Field& field, StageContext& context);

}  // namespace trainback
