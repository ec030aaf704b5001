// A function of each element alone.
#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Activation : public Operation {
 public:
  Activation(Function function, int64_t size) : function_(function), size_(size) {}

  void forward(const Call& call) override {
    call.compute.pool().split(call.rows * size_, kElementGrain,
                              [&](int64_t begin, int64_t end, int) {
                                call.kernels().apply(function_, call.inputs[0].value + begin,
                                                     call.output.value + begin, end - begin);
                              });
  }

  void backward(const Call& call) override {
    const Operand& x = call.inputs[0];
    call.compute.pool().split(
        call.rows * size_, kElementGrain, [&](int64_t begin, int64_t end, int) {
          call.kernels().apply_backward(function_, x.value + begin, call.output.value + begin,
                                        call.output.gradient + begin, x.gradient + begin,
                                        end - begin);
        });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.activation(function_, size_);
  }

 private:
  Function function_;
  int64_t size_;
};

}  // namespace

Value activate(const Scope& scope, const Value& input, Function function) {
  return scope.apply<Activation>({input}, input.shape, function, input.size());
}

}  // namespace trainback
