// A layer of your own, trained and recorded like the built-in ones:
//
//   custom_layer RUN.toml DIR
//   trainback replay DIR --from 0 -- custom_layer RUN.toml DIR
//
// The run file can then say { type = "leaky_relu", slope = 0.1 }.
#include <trainback/engine.h>

#include <cstdio>

namespace tb = trainback;

namespace {

class LeakyRelu : public tb::Operation {
 public:
  LeakyRelu(float slope, int64_t size) : slope_(slope), size_(size) {}

  void forward(const tb::Call& call) override {
    scale(call, call.inputs[0].value, call.output.value);
  }

  void backward(const tb::Call& call) override {
    scale(call, call.output.gradient, call.inputs[0].gradient);
  }

 private:
  // Each output belongs to one task, so the number of threads cannot change a bit.
  void scale(const tb::Call& call, const float* from, float* to) const {
    const float* x = call.inputs[0].value;
    call.compute.for_each(call.rows, size_, [&](int64_t row, int /*thread*/) {
      for (int64_t i = row * size_; i < (row + 1) * size_; ++i)
        to[i] = x[i] > 0 ? from[i] : from[i] * slope_;
    });
  }

  float slope_;
  int64_t size_;
};

tb::Value leaky_relu(const tb::Scope& scope, const tb::Settings& settings, const tb::Value& input) {
  settings.allow({"slope"});
  const auto slope = static_cast<float>(settings.number("slope", tb::kFraction, 0.01));
  return scope.apply<LeakyRelu>({input}, input.shape, slope, input.size());
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) throw tb::Error("usage: custom_layer RUN.toml DIR");
  const tb::Outcome outcome =
      tb::train(words[1], words[2], {.layers = {{"leaky_relu", leaky_relu}}});
  fmt::print("{} at state {}, digest {}\n", tb::name_of(outcome.status), outcome.step,
             outcome.digest ? outcome.digest->hex() : "unknown");
  return tb::exit_code(outcome);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
