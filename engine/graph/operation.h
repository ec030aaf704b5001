// One differentiable step of a model. To add a layer, derive from Operation and write a function
// that adds it to the graph: see layers/dense.cc.
#pragma once

#include <cstdint>
#include <span>

#include "engine/kernels/compute.h"

namespace trainback {

struct Operand {
  float* value = nullptr;
  float* gradient = nullptr;  // Null if nothing that trains depends on it.
};

// One pass over some rows of a batch. The operands hold those rows one after the other.
struct Call {
  Compute& compute;
  int64_t rows = 0;
  int64_t first_row = 0;  // Within the whole batch, of which this may be one shard.
  bool training = false;
  std::span<const Operand> inputs;
  Operand output;
  float* saved = nullptr;  // The operation's own memory, kept from forward to backward.

  const Kernels& kernels() const { return compute.kernels(); }
  Operand optional_input(size_t i) const { return i < inputs.size() ? inputs[i] : Operand{}; }
};

// Whether the graph may give an input's gradient the memory of the output's.
enum class GradientSharing : uint8_t {
  kNone,
  kInPlace,  // backward() can write the first input's over it.
  kSame,     // Each input's is equal to it, so backward() skips those that are already there.
};

// The result may not depend on the number of threads or on the instruction set: give each output
// to one task, and use the kernels or plain float arithmetic, never the C library's functions.
class Operation {
 public:
  virtual ~Operation() = default;

  // Called once, with the most rows that a call will have. Returns how many floats `saved` needs.
  // All allocation belongs here.
  virtual int64_t plan(Compute& /*compute*/, int64_t /*max_rows*/) { return 0; }

  virtual void forward(const Call& call) = 0;

  // Overwrites each input's gradient that is not null; at least one is not. The graph adds up the
  // gradients of a value's several uses.
  virtual void backward(const Call& call) = 0;

  virtual GradientSharing gradient_sharing() const { return GradientSharing::kNone; }

  // What takes its place when the operands are in a device's memory, or null if nothing can. One
  // that uses only the matmul, add, copy and zero of Compute can return a copy of itself.
  virtual std::unique_ptr<Operation> on(Device& /*device*/) const { return nullptr; }
};

}  // namespace trainback
