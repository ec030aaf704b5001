// Convolution as a matrix product whose rows are the image's patches, read in place.
#include <algorithm>

#include "engine/layers/layers.h"
#include "engine/layers/sliding_window.h"

namespace trainback {
namespace {

class Conv2d : public Operation {
 public:
  Conv2d(SlidingWindow window, int64_t kernel_width, int64_t filters)
      : window_(std::move(window)),
        filters_(filters),
        pixels_(std::ssize(window_.corners)),
        patch_(std::ssize(window_.pixels) * window_.channels),
        patch_line_(kernel_width * window_.channels) {}

  int64_t plan(Compute& compute, int64_t max_rows) override {
    window_.require_listable(max_rows);
    for (int64_t row = 0; row < max_rows; ++row) {
      for (const uint32_t corner : window_.corners)
        patch_starts_.push_back(row * window_.image_size + corner);
    }
    for (const uint32_t pixel : window_.pixels) {
      for (int64_t channel = 0; channel < window_.channels; ++channel)
        patch_elements_.push_back(pixel + channel);
    }
    compute.reserve_scratch(std::min(pixels_, kPixelsAtOnce) * patch_);
    return patch_ * filters_;
  }

  void forward(const Call& call) override {
    call.compute.matmul({.m = call.rows * pixels_,
                         .n = filters_,
                         .k = patch_,
                         .a = patches(call),
                         .b = Matrix::row_major(call.inputs[1].value, filters_),
                         .c = call.output.value,
                         .c_stride = filters_,
                         .bias = call.optional_input(2).value});
  }

  void backward(const Call& call) override {
    if (call.inputs[1].gradient != nullptr) {
      call.compute.matmul({.m = patch_,
                           .n = filters_,
                           .k = call.rows * pixels_,
                           .a = patches(call).transposed(),
                           .b = Matrix::row_major(call.output.gradient, filters_),
                           .c = call.inputs[1].gradient,
                           .c_stride = filters_,
                           .column_sums = call.optional_input(2).gradient});
    }
    if (call.inputs[0].gradient == nullptr) return;
    call.kernels().transpose(call.inputs[1].value, filters_, patch_, filters_, call.saved, patch_);
    call.compute.for_each(call.rows, pixels_ * patch_, [&](int64_t row, int thread) {
      image_gradient(call, row, call.compute.scratch(thread));
    });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.conv2d(window_, filters_);
  }

 private:
  static constexpr int64_t kPixelsAtOnce = 192;

  Matrix patches(const Call& call) const {
    return {call.inputs[0].value,
            {.offsets = patch_starts_.data()},
            {.offsets = patch_elements_.data()}};
  }

  // Each patch's gradient is added into the image, in the order of the output's pixels.
  void image_gradient(const Call& call, int64_t row, float* patch_gradients) const {
    float* image = call.inputs[0].gradient + row * window_.image_size;
    std::fill_n(image, window_.image_size, 0.0F);
    for (int64_t first = 0; first < pixels_; first += kPixelsAtOnce) {
      const int64_t count = std::min(kPixelsAtOnce, pixels_ - first);
      const float* dy = call.output.gradient + (row * pixels_ + first) * filters_;
      call.compute.matmul_in_task({.m = count,
                                   .n = patch_,
                                   .k = filters_,
                                   .a = Matrix::row_major(dy, filters_),
                                   .b = Matrix::row_major(call.saved, patch_),
                                   .c = patch_gradients,
                                   .c_stride = patch_});
      for (int64_t pixel = 0; pixel < count; ++pixel) {
        for (int64_t at = 0; at < patch_; at += patch_line_) {
          float* to = image + window_.corners[first + pixel] + patch_elements_[at];
          call.kernels().add(to, patch_gradients + pixel * patch_ + at, to, patch_line_);
        }
      }
    }
  }

  SlidingWindow window_;
  int64_t filters_;
  int64_t pixels_;      // Of one output image.
  int64_t patch_;       // Values under the kernel.
  int64_t patch_line_;  // Those in one line of it, which are contiguous.
  std::vector<uint32_t> patch_starts_;
  std::vector<uint32_t> patch_elements_;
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
  return scope.apply<Conv2d>(operands, shape, std::move(window), kernel[1], filters);
}

}  // namespace trainback
