// A function of each element alone.
#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Activation : public Operation {
 public:
  Activation(Function function, int64_t size) : function_(function), size_(size) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    return gated() ? element_count(Shape{max_rows, size_}) : 0;
  }

  void forward(const Call& call) override {
    const float* x = call.inputs[0].value;
    float* y = call.output.value;
    for_each_stretch(call, [&](int64_t at, int64_t n) {
      gated() && call.training ? call.kernels().gate(function_, x + at, call.saved + at, y + at, n)
                               : call.kernels().apply(function_, x + at, y + at, n);
    });
  }

  void backward(const Call& call) override {
    const Operand& x = call.inputs[0];
    const bool has_gates = gated() && call.training;
    const auto kernel = has_gates ? call.kernels().gate_backward : call.kernels().apply_backward;
    const float* kept = has_gates ? call.saved : call.output.value;
    for_each_stretch(call, [&](int64_t at, int64_t n) {
      kernel(function_, x.value + at, kept + at, call.output.gradient + at, x.gradient + at, n);
    });
  }

  GradientSharing gradient_sharing() const override { return GradientSharing::kInPlace; }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.activation(function_, size_);
  }

 private:
  bool gated() const { return function_ == Function::kGelu || function_ == Function::kSilu; }

  template <class Body>
  void for_each_stretch(const Call& call, const Body& body) const {
    call.compute.pool().split(call.rows * size_, kElementGrain,
                              [&](int64_t begin, int64_t end, int) { body(begin, end - begin); });
  }

  Function function_;
  int64_t size_;
};

}  // namespace

Value activate(const Scope& scope, const Value& input, Function function) {
  return scope.apply<Activation>({input}, input.shape, function, input.size());
}

}  // namespace trainback
