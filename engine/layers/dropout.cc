// Zeroes each element with a probability, and scales up the rest. An element's random word follows
// from its place in the whole batch.
#include <algorithm>

#include "engine/layers/layers.h"

namespace trainback {
namespace {

class Dropout : public Operation {
 public:
  Dropout(const Stream& stream, double rate, int64_t size)
      : stream_(stream),
        threshold_(static_cast<uint32_t>(Stream::bernoulli_threshold(rate))),
        scale_(static_cast<float>(1 / (1 - rate))),
        size_(size) {}

  // Saved: the words of each piece.
  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    return threshold_ == 0 ? 0 : divide_up(max_rows * size_, kPiece) * kPieceWords;
  }

  void forward(const Call& call) override {
    drop(call, call.inputs[0].value, call.output.value, true);
  }
  void backward(const Call& call) override {
    drop(call, call.output.gradient, call.inputs[0].gradient, false);
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.dropout(stream_, threshold_, scale_, size_);
  }

 private:
  static constexpr int64_t kPiece = 1024;
  static constexpr int64_t kPieceWords = kPiece + 16;  // A piece may start within a block of 4.

  void drop(const Call& call, const float* from, float* to, bool draws) const {
    if (!call.training || threshold_ == 0) {
      call.compute.copy(from, to, call.rows * size_);
      return;
    }
    const uint64_t first_word = stream_.counter() + call.first_row * size_;
    call.compute.pool().split(call.rows * size_, kPiece, [&](int64_t begin, int64_t end, int) {
      for (int64_t at = begin; at < end; at += kPiece) {
        const int64_t count = std::min(kPiece, end - at);
        const uint64_t word = first_word + at;
        const auto skipped = static_cast<int64_t>(word % 4);
        auto* words = reinterpret_cast<uint32_t*>(call.saved) + at / kPiece * kPieceWords;
        if (draws) {
          call.kernels().philox(stream_.key(), stream_.substream_number(), word / 4,
                                divide_up(skipped + count, 4), words);
        }
        call.kernels().dropout(from + at, words + skipped, threshold_, scale_, to + at, count);
      }
    });
  }

  const Stream& stream_;
  uint32_t threshold_;
  float scale_;
  int64_t size_;
};

}  // namespace

Value dropout(const Scope& scope, const Settings& settings, std::string_view rate_key,
              const Value& input) {
  const double rate = settings.number(rate_key, kFraction);
  if (rate == 1) settings.fail(rate_key, "must be below 1, or nothing gets through");
  return scope.apply<Dropout>({input}, input.shape,
                              scope.graph.add_stream(scope.name, input.size()), rate, input.size());
}

Value dropout_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"rate"});
  return dropout(scope, settings, "rate", input);
}

}  // namespace trainback
