// Softmax along the last axis.
#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Softmax : public Operation {
 public:
  Softmax(int64_t positions, int64_t width) : positions_(positions), width_(width) {}

  void forward(const Call& call) override {
    for_each_line(call, [&](int64_t at) {
      call.kernels().softmax(call.inputs[0].value + at, 1, call.output.value + at, width_);
    });
  }

  void backward(const Call& call) override {
    for_each_line(call, [&](int64_t at) {
      call.kernels().softmax_backward(call.output.value + at, call.output.gradient + at, 1,
                                      call.inputs[0].gradient + at, width_);
    });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.softmax({positions_, width_});
  }

 private:
  template <class Body>
  void for_each_line(const Call& call, const Body& body) const {
    call.compute.for_each(call.rows * positions_, width_,
                          [&](int64_t line, int) { body(line * width_); });
  }

  int64_t positions_;
  int64_t width_;
};

}  // namespace

Value softmax(const Scope& scope, const Value& input) {
  return scope.apply<Softmax>({input}, input.shape, input.size() / input.shape.back(),
                              input.shape.back());
}

Value softmax_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({});
  return softmax(scope, input);
}

}  // namespace trainback
