// How a loop shows what happens inside a step. A replay attaches a probe; a recording never does.
#pragma once

#include <string>
#include <vector>

#include "snapshot/state/state.h"

namespace trainback {

// In the order of a step.
enum class Phase : uint8_t {
  kInput,  // One operation, whose outputs are the batch.
  kForward,
  kBackward,
  kGradients,  // One operation, whose outputs are the whole batch's gradients of the weights.
  kOptimizer,
};

struct SeenTensor {
  // "batch/image", "activation/hidden", "gradient/hidden.weight", or an entry of the state.
  std::string name;
  Entry values;  // Lent for the call.
  // If the first axis holds rows of the batch: the first of them.
  std::optional<int64_t> first_row;
};

template <class T>
SeenTensor seen_tensor(std::string name, const T* values, Shape shape,
                       std::optional<int64_t> first_row = {}) {
  const Bytes bytes = std::as_bytes(std::span(values, element_count(shape)));
  return {std::move(name), {dtype_of<T>(), std::move(shape), bytes}, first_row};
}

struct SeenOperation {
  Phase phase = Phase::kForward;
  std::string name;                // "dense(hidden)"
  std::vector<SeenTensor> inputs;  // As they were before it ran.
  std::vector<SeenTensor> outputs;
};

class Probe {
 public:
  virtual ~Probe() = default;

  // A loop need not show the operations of a phase that the probe does not want.
  virtual bool wants(Phase /*phase*/) const { return true; }
  virtual void see(const SeenOperation& operation) = 0;
};

}  // namespace trainback
