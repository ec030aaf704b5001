#include <optional>

#include "engine/layers/layers.h"
#include "engine/layers/sliding_window.h"
#include "engine/ops/patches.h"

namespace trainback {
namespace {

class Conv2d : public Operation {
 public:
  Conv2d(SlidingWindow window, int64_t filters) : window_(std::move(window)), filters_(filters) {}

  // Saved: the weights, transposed.
  int64_t plan(Compute& compute, int64_t max_rows) override {
    window_.require_listable(max_rows);
    patches_.emplace(window_.windows(), window_.image_size, max_rows, filters_);
    compute.reserve_scratch(patches_->scratch_floats());
    return patches_->size() * filters_;
  }

  void forward(const Call& call) override {
    patches_->forward(call.compute, call.rows, call.inputs[0].value,
                      Matrix::row_major(call.inputs[1].value, filters_),
                      call.optional_input(2).value, call.output.value);
  }

  void backward(const Call& call) override {
    const Operand& x = call.inputs[0];
    const Operand& weight = call.inputs[1];
    if (weight.gradient != nullptr) {
      patches_->weight_gradient(call.compute, call.rows, x.value, call.output.gradient,
                                weight.gradient, call.optional_input(2).gradient);
    }
    if (x.gradient == nullptr) return;
    const int64_t patch = patches_->size();
    call.kernels().transpose(weight.value, filters_, patch, filters_, call.saved, patch);
    patches_->input_gradient(call.compute, call.rows, call.output.gradient, call.saved, x.gradient);
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.conv2d(window_, filters_);
  }

 private:
  SlidingWindow window_;
  int64_t filters_;
  std::optional<ops::Patches> patches_;
};

Pair padding_of(const Settings& settings, Pair kernel, Pair stride) {
  if (!settings.has_text("padding"))
    return pair_of(settings, "padding", {0, kSize.high}, Pair{0, 0});
  constexpr std::array<std::string_view, 2> kNames{"valid", "same"};
  if (settings.choice("padding", kNames) == 0) return {0, 0};
  if (stride != Pair{1, 1} || kernel[0] % 2 == 0 || kernel[1] % 2 == 0) {
    settings.fail("padding",
                  "\"same\" needs an odd kernel and a stride of 1; give a number instead");
  }
  return {kernel[0] / 2, kernel[1] / 2};
}

}  // namespace

Value conv2d_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"filters", "kernel", "stride", "padding", "bias", "init"});
  require_rank(settings, input, 3, "[height, width, channels]");
  const int64_t filters = settings.integer("filters", kSize);
  const Pair kernel = pair_of(settings, "kernel", kSize);
  const Pair stride = pair_of(settings, "stride", kSize, Pair{1, 1});
  const Pair padding = padding_of(settings, kernel, stride);
  const Value image = pad(scope, input, padding[0], padding[1]);
  SlidingWindow window(settings, image, kernel, stride);

  const int64_t fan_in = kernel[0] * kernel[1] * window.channels;
  const int64_t fan_out = kernel[0] * kernel[1] * filters;
  const Initializer initializer =
      Initializer::from(settings, fan_in, fan_out, Initializer::glorot(fan_in, fan_out));
  std::vector<Value> operands{
      image, scope.matrix("weight", {kernel[0], kernel[1], window.channels, filters}, initializer)};
  if (settings.flag("bias", true))
    operands.push_back(scope.parameter("bias", {filters}, Initializer::constant(0)));
  const Shape shape{window.output[0], window.output[1], filters};
  return scope.apply<Conv2d>(operands, shape, std::move(window), filters);
}

}  // namespace trainback
