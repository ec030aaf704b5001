// y = x W + b, along the last axis.
#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Dense : public Operation {
 public:
  Dense(int64_t positions, int64_t inputs, int64_t units)
      : positions_(positions), inputs_(inputs), units_(units) {}

  void forward(const Call& call) override {
    call.compute.matmul({.m = call.rows * positions_,
                         .n = units_,
                         .k = inputs_,
                         .a = Matrix::row_major(call.inputs[0].value, inputs_),
                         .b = Matrix::row_major(call.inputs[1].value, units_),
                         .c = call.output.value,
                         .c_stride = units_,
                         .bias = call.optional_input(2).value});
  }

  void backward(const Call& call) override {
    const Operand& x = call.inputs[0];
    const Operand& weight = call.inputs[1];
    const Matrix dy = Matrix::row_major(call.output.gradient, units_);
    const Product for_weight{.m = inputs_,
                             .n = units_,
                             .k = call.rows * positions_,
                             .a = Matrix::row_major(x.value, inputs_).transposed(),
                             .b = dy,
                             .c = weight.gradient,
                             .c_stride = units_,
                             .column_sums = call.optional_input(2).gradient};
    const Product for_x{.m = call.rows * positions_,
                        .n = inputs_,
                        .k = units_,
                        .a = dy,
                        .b = Matrix::row_major(weight.value, units_).transposed(),
                        .c = x.gradient,
                        .c_stride = inputs_};
    if (x.gradient == nullptr) return call.compute.matmul(for_weight);
    if (weight.gradient == nullptr) return call.compute.matmul(for_x);
    call.compute.matmul(for_weight, for_x);
  }

  std::unique_ptr<Operation> on(Device& /*device*/) const override {
    return std::make_unique<Dense>(*this);
  }

 private:
  int64_t positions_;  // In one row of the batch.
  int64_t inputs_;
  int64_t units_;
};

}  // namespace

Value dense(const Scope& scope, const Settings& settings, const Value& input, int64_t units,
            const std::string& prefix) {
  const int64_t inputs = input.shape.back();
  const Initializer initializer =
      Initializer::from(settings, inputs, units, Initializer::glorot(inputs, units));
  std::vector<Value> operands{input, scope.matrix(prefix + "weight", {inputs, units}, initializer)};
  if (settings.flag("bias", true)) {
    operands.push_back(scope.parameter(prefix + "bias", {units}, Initializer::constant(0)));
  }
  Shape shape = input.shape;
  shape.back() = units;
  return scope.apply<Dense>(operands, shape, input.size() / inputs, inputs, units);
}

Value dense_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"units", "bias", "init"});
  return dense(scope, settings, input, settings.integer("units", kSize));
}

}  // namespace trainback
