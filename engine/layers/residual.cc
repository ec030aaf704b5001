// y = x + layers(x), or shortcut(x) + layers(x).
#include <fmt/core.h>

#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Add : public Operation {
 public:
  explicit Add(int64_t size) : size_(size) {}

  void forward(const Call& call) override {
    call.compute.add(call.inputs[0].value, call.inputs[1].value, call.output.value,
                     call.rows * size_);
  }

  void backward(const Call& call) override {
    for (const Operand& input : call.inputs) {
      if (input.gradient == nullptr || input.gradient == call.output.gradient) continue;
      call.compute.copy(call.output.gradient, input.gradient, call.rows * size_);
    }
  }

  GradientSharing gradient_sharing() const override { return GradientSharing::kSame; }

  std::unique_ptr<Operation> on(Device& /*device*/) const override {
    return std::make_unique<Add>(*this);
  }

 private:
  int64_t size_;
};

}  // namespace

Value add(const Scope& scope, const Value& a, const Value& b) {
  return scope.apply<Add>({a, b}, a.shape, a.size());
}

Value residual_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"layers", "shortcut"});
  const Value body = sequence(scope, settings.tables("layers"), input);
  const Value shortcut = settings.has("shortcut") ? sequence(scope.within("shortcut"),
                                                             settings.tables("shortcut"), input)
                                                  : input;
  if (body.shape != shortcut.shape) {
    settings.fail("layers",
                  fmt::format("they give {}, which does not fit the {} that it is added to; "
                              "a `shortcut` list of layers can change that",
                              describe(body.shape), describe(shortcut.shape)));
  }
  return add(scope, shortcut, body);
}

}  // namespace trainback
