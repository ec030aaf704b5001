// Parameters to and from the shapes that PyTorch gives them.
#pragma once

#include "base/error.h"
#include "base/files.h"
#include "engine/graph/graph.h"

namespace trainback {

// `values` is the parameter, or anything laid out like it, such as its gradient.
void put_as_pytorch(State& tensors, const std::string& name, const Parameter& parameter,
                    std::span<const float> values);

// Sets the parameters that a safetensors file has, and names those that it lacks.
void load_weights(const Path& path, Graph& graph, const Notify& notify);

}  // namespace trainback
