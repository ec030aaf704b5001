// Looks each token up in a table, and may add a learned vector for its position.
#include <fmt/core.h>

#include <algorithm>

#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Embedding : public Operation {
 public:
  Embedding(int64_t length, int64_t vocabulary, int64_t positions, int64_t width)
      : length_(length), vocabulary_(vocabulary), positions_(positions), width_(width) {}

  void forward(const Call& call) override {
    const float* positions = call.optional_input(2).value;
    call.compute.for_each(call.rows * length_, width_, [&](int64_t token, int) {
      const float* found = call.inputs[1].value + id_of(call, token) * width_;
      float* y = call.output.value + token * width_;
      if (positions != nullptr) {
        call.kernels().add(found, positions + token % length_ * width_, y, width_);
      } else {
        std::copy_n(found, width_, y);
      }
    });
  }

  void backward(const Call& call) override {
    scatter(call, call.inputs[1].gradient, vocabulary_,
            [&](int64_t token) { return id_of(call, token); });
    scatter(call, call.optional_input(2).gradient, positions_,
            [&](int64_t token) { return token % length_; });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.embedding({length_, width_}, vocabulary_, positions_);
  }

 private:
  static int64_t id_of(const Call& call, int64_t token) {
    return static_cast<int64_t>(call.inputs[0].value[token]);
  }

  // Each task owns some lines of the table, and adds to them in the order of the tokens.
  template <class LineOf>
  void scatter(const Call& call, float* table, int64_t lines, const LineOf& line_of) const {
    if (table == nullptr) return;
    call.compute.pool().split(lines, grain_of(width_), [&](int64_t begin, int64_t end, int) {
      std::fill(table + begin * width_, table + end * width_, 0.0F);
      for (int64_t token = 0; token < call.rows * length_; ++token) {
        const int64_t line = line_of(token);
        if (line < begin || line >= end) continue;
        float* sum = table + line * width_;
        call.kernels().add(sum, call.output.gradient + token * width_, sum, width_);
      }
    });
  }

  int64_t length_;
  int64_t vocabulary_;
  int64_t positions_;
  int64_t width_;
};

}  // namespace

Value embedding_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"vocabulary", "width", "positions", "init"});
  if (input.id != scope.graph.input().id) {
    settings.fail("",
                  "embedding does not fit its input: it takes token ids, so it must come first");
  }
  require_rank(settings, input, 1, "[tokens]");
  const int64_t vocabulary = settings.integer("vocabulary", kSize);
  const int64_t width = settings.integer("width", kSize);
  const int64_t positions = settings.integer("positions", kSize, 0);
  const int64_t length = input.size();
  if (positions > 0 && positions < length) {
    settings.fail(
        "positions",
        fmt::format("embedding does not fit its input: it has {} positions, and gets {} tokens",
                    positions, length));
  }
  scope.graph.require_input_ids(scope.name, vocabulary);
  const Initializer initializer =
      Initializer::from(settings, width, width, Initializer::truncated_normal(0.02));
  std::vector<Value> operands{input, scope.parameter("weight", {vocabulary, width}, initializer)};
  if (positions > 0)
    operands.push_back(scope.parameter("positions", {positions, width}, initializer));
  return scope.apply<Embedding>(operands, {length, width}, length, vocabulary, positions, width);
}

}  // namespace trainback
