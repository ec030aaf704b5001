// The maximum or the mean of each window, channel by channel.
#include <algorithm>

#include "engine/layers/layers.h"
#include "engine/layers/sliding_window.h"

namespace trainback {
namespace {

class Pool : public Operation {
 public:
  Pool(SlidingWindow sliding, bool maximum)
      : sliding_(std::move(sliding)),
        windows_(sliding_.windows()),
        output_size_(windows_.count * windows_.channels),
        maximum_(maximum) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    return maximum_ ? max_rows * output_size_ : 0;
  }

  void forward(const Call& call) override {
    call.compute.for_each(call.rows, sliding_.image_size, [&](int64_t row, int) {
      const float* x = call.inputs[0].value + row * sliding_.image_size;
      float* y = call.output.value + row * output_size_;
      if (maximum_) {
        call.kernels().max_pool(x, windows_, y, call.saved + row * output_size_);
      } else {
        call.kernels().average_pool(x, windows_, y);
      }
    });
  }

  void backward(const Call& call) override {
    call.compute.for_each(call.rows, sliding_.image_size, [&](int64_t row, int) {
      float* dx = call.inputs[0].gradient + row * sliding_.image_size;
      const float* dy = call.output.gradient + row * output_size_;
      std::fill_n(dx, sliding_.image_size, 0.0F);
      if (maximum_) {
        call.kernels().max_pool_backward(dy, call.saved + row * output_size_, windows_, dx);
      } else {
        call.kernels().average_pool_backward(dy, windows_, dx);
      }
    });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.pool(sliding_, maximum_);
  }

 private:
  SlidingWindow sliding_;
  Windows windows_;
  int64_t output_size_;
  bool maximum_;
};

Value pool(const Scope& scope, const Settings& settings, const Value& input, bool maximum) {
  settings.allow({"size", "stride"});
  require_rank(settings, input, 3, "[height, width, channels]");
  const Pair size =
      pair_of(settings, "size", {1, 4096});  // A place in it must be exact as a float.
  SlidingWindow window(settings, input, size, pair_of(settings, "stride", kSize, size));
  const Shape shape{window.output[0], window.output[1], window.channels};
  return scope.apply<Pool>({input}, shape, std::move(window), maximum);
}

}  // namespace

Value max_pool_layer(const Scope& scope, const Settings& settings, const Value& input) {
  return pool(scope, settings, input, true);
}

Value average_pool_layer(const Scope& scope, const Settings& settings, const Value& input) {
  return pool(scope, settings, input, false);
}

}  // namespace trainback
