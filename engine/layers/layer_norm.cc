// Normalizes along the last axis.
#include "engine/layers/layers.h"
#include "engine/ops/column_sums.h"

namespace trainback {
namespace {

class LayerNorm : public Operation {
 public:
  LayerNorm(int64_t positions, int64_t width, double epsilon)
      : positions_(positions), width_(width), epsilon_(static_cast<float>(epsilon)) {}

  // Saved: two moments for each line, then room for the parameters' gradients.
  int64_t plan(Compute& compute, int64_t max_rows) override {
    compute.reserve_scratch(width_);
    moment_floats_ = round_up(2 * max_rows * positions_, kSumLanes);
    return moment_floats_ + column_sum_floats(max_rows * positions_, 2 * width_);
  }

  void forward(const Call& call) override {
    call.compute.for_each(call.rows * positions_, width_, [&](int64_t line, int) {
      call.kernels().layer_norm(call.inputs[0].value + line * width_, call.inputs[1].value,
                                call.inputs[2].value, epsilon_, call.output.value + line * width_,
                                call.saved + 2 * line, width_);
    });
  }

  void backward(const Call& call) override {
    const Operand& x = call.inputs[0];
    float* totals = call.saved + moment_floats_;
    sum_columns(call.compute, call.rows * positions_, 2 * width_, totals,
                [&](int64_t first, int64_t count, float* sums, int thread) {
                  std::fill_n(sums, 2 * width_, 0.0F);
                  for (int64_t line = first; line < first + count; ++line) {
                    const int64_t at = line * width_;
                    float* dx =
                        x.gradient != nullptr ? x.gradient + at : call.compute.scratch(thread);
                    call.kernels().layer_norm_backward(
                        x.value + at, call.inputs[1].value, call.saved + 2 * line,
                        call.output.gradient + at, dx, sums, sums + width_, width_);
                  }
                });
    if (call.inputs[1].gradient == nullptr) return;
    std::copy_n(totals, width_, call.inputs[1].gradient);
    std::copy_n(totals + width_, width_, call.inputs[2].gradient);
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.layer_norm({positions_, width_}, epsilon_);
  }

 private:
  int64_t positions_;
  int64_t width_;
  float epsilon_;
  int64_t moment_floats_ = 0;
};

}  // namespace

Value layer_norm(const Scope& scope, const Value& input, double epsilon) {
  const int64_t width = input.shape.back();
  return scope.apply<LayerNorm>(
      {input, scope.parameter("weight", {width}, Initializer::constant(1)),
       scope.parameter("bias", {width}, Initializer::constant(0))},
      input.shape, input.size() / width, width, epsilon);
}

Value layer_norm_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"epsilon"});
  return layer_norm(scope, input, settings.number("epsilon", kEpsilon, kNormEpsilon));
}

}  // namespace trainback
