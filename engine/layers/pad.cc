// Puts a border of zeros around an image.
#include <algorithm>

#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Pad : public Operation {
 public:
  Pad(const Shape& image, const Shape& padded)
      : height_(image[0]),
        line_(image[1] * image[2]),
        padded_line_(padded[1] * padded[2]),
        padded_size_(padded[0] * padded_line_),
        start_((padded[0] - height_) / 2 * padded_line_ + (padded_line_ - line_) / 2) {}

  void forward(const Call& call) override {
    call.compute.for_each(call.rows, padded_size_, [&](int64_t row, int) {
      float* to = call.output.value + row * padded_size_;
      std::fill_n(to, padded_size_, 0.0F);
      for (int64_t y = 0; y < height_; ++y) {
        std::copy_n(call.inputs[0].value + (row * height_ + y) * line_, line_,
                    to + start_ + y * padded_line_);
      }
    });
  }

  void backward(const Call& call) override {
    call.compute.for_each(call.rows, padded_size_, [&](int64_t row, int) {
      const float* from = call.output.gradient + row * padded_size_ + start_;
      for (int64_t y = 0; y < height_; ++y) {
        std::copy_n(from + y * padded_line_, line_,
                    call.inputs[0].gradient + (row * height_ + y) * line_);
      }
    });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.pad({height_, line_}, {padded_size_ / padded_line_, padded_line_});
  }

 private:
  int64_t height_;
  int64_t line_;
  int64_t padded_line_;
  int64_t padded_size_;
  int64_t start_;
};

}  // namespace

Value pad(const Scope& scope, const Value& image, int64_t height, int64_t width) {
  if (height == 0 && width == 0) return image;
  const Shape padded{image.shape[0] + 2 * height, image.shape[1] + 2 * width, image.shape[2]};
  element_count(padded);  // Throws before its sizes are multiplied.
  return scope.apply<Pad>({image}, padded, image.shape, padded);
}

}  // namespace trainback
