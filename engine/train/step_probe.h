// Shows a probe the parts of a step that lie outside the graph.
#pragma once

#include "engine/model/model.h"
#include "engine/train/optimizer.h"

namespace trainback {

void show_batch(Probe& probe, const Batch& batch);

// Does optimizer.step(), and shows the gradients before it and each parameter's update after it.
std::optional<Failure> update_probed(Probe& probe, Model& model, Optimizer& optimizer);

}  // namespace trainback
