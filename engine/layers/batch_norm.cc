// Normalizes each channel (the last axis) over the rows of a shard. Validation, and a frozen layer,
// use the running statistics instead.
#include <cmath>

#include "engine/layers/layers.h"
#include "engine/ops/column_sums.h"

namespace trainback {
namespace {

class BatchNorm : public Operation {
 public:
  BatchNorm(int64_t positions, int64_t channels, double momentum, double epsilon, bool frozen)
      : positions_(positions),
        channels_(channels),
        momentum_(static_cast<float>(momentum)),
        epsilon_(static_cast<float>(epsilon)),
        frozen_(frozen) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    return 2 * channels_ + column_sum_floats(max_rows * positions_, 2 * channels_);
  }

  void forward(const Call& call) override {
    const float* variance = call.inputs[kRunningVariance].value;
    if (call.training && !frozen_) {
      variance = measure(call);
    } else {
      std::copy_n(call.inputs[kRunningMean].value, channels_, mean(call));
    }
    for (int64_t c = 0; c < channels_; ++c)
      inverse_deviation(call)[c] = 1 / std::sqrt(variance[c] + epsilon_);
    call.compute.pool().split(
        call.rows * positions_, grain_of(channels_), [&](int64_t begin, int64_t end, int) {
          call.kernels().column_norm(call.inputs[kX].value + begin * channels_, norm(call),
                                     call.output.value + begin * channels_, end - begin, channels_);
        });
  }

  void backward(const Call& call) override {
    float* sums = totals(call);
    if (frozen_) {
      std::fill_n(sums, 2 * channels_, 0.0F);  // The statistics do not depend on x.
    } else {
      sum_moments(call, call.output.gradient);
      for (int64_t c = 0; c < channels_; ++c) {
        call.inputs[kWeight].gradient[c] = sums[channels_ + c] * inverse_deviation(call)[c];
        call.inputs[kBias].gradient[c] = sums[c];
      }
      call.kernels().divide(sums, lines(call), sums, 2 * channels_);
    }
    const Operand& x = call.inputs[kX];
    if (x.gradient == nullptr) return;
    call.compute.pool().split(
        call.rows * positions_, grain_of(channels_), [&](int64_t begin, int64_t end, int) {
          const int64_t at = begin * channels_;
          call.kernels().column_norm_backward(x.value + at, norm(call), sums,
                                              call.output.gradient + at, x.gradient + at,
                                              end - begin, channels_);
        });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.batch_norm({positions_, channels_}, momentum_, epsilon_, frozen_);
  }

 private:
  enum Input : uint8_t { kX, kWeight, kBias, kRunningMean, kRunningVariance };

  static float* mean(const Call& call) { return call.saved; }
  float* inverse_deviation(const Call& call) const { return call.saved + channels_; }
  float* totals(const Call& call) const { return call.saved + 2 * channels_; }
  float lines(const Call& call) const { return static_cast<float>(call.rows * positions_); }
  ColumnNorm norm(const Call& call) const {
    return {mean(call), inverse_deviation(call), call.inputs[kWeight].value,
            call.inputs[kBias].value};
  }

  void sum_moments(const Call& call, const float* factor) const {
    sum_columns(call.compute, call.rows * positions_, 2 * channels_, totals(call),
                [&](int64_t first, int64_t count, float* sums, int) {
                  const int64_t at = first * channels_;
                  call.kernels().column_moments(factor != nullptr ? factor + at : nullptr,
                                                call.inputs[kX].value + at, mean(call), count,
                                                channels_, sums);
                });
  }

  // Sets the mean, updates the running statistics, and returns the variance.
  const float* measure(const Call& call) const {
    const Kernels& kernels = call.kernels();
    std::fill_n(mean(call), channels_, 0.0F);
    sum_moments(call, nullptr);
    kernels.divide(totals(call), lines(call), mean(call), channels_);
    sum_moments(call, nullptr);
    // What is left over around the first mean corrects it, and the gradient is sensitive to that.
    kernels.divide(totals(call), lines(call), totals(call), channels_);
    kernels.add(mean(call), totals(call), mean(call), channels_);
    float* unbiased = totals(call);
    float* variance = totals(call) + channels_;
    kernels.divide(variance, std::max(lines(call) - 1, 1.0F), unbiased, channels_);
    kernels.divide(variance, lines(call), variance, channels_);
    call.compute.blend_running(mean(call), momentum_, call.inputs[kRunningMean].value, channels_);
    call.compute.blend_running(unbiased, momentum_, call.inputs[kRunningVariance].value, channels_);
    return variance;
  }

  int64_t positions_;
  int64_t channels_;
  float momentum_;
  float epsilon_;
  bool frozen_;
};

}  // namespace

Value batch_norm_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"momentum", "epsilon"});
  const int64_t channels = input.shape.back();
  if (input.shape.size() > 1 && !scope.frozen) {
    scope.graph.note_mixed_positions(
        scope.name + " would count the padding in its statistics. Use layer_norm in its place");
  }
  return scope.apply<BatchNorm>(
      {input, scope.parameter("weight", {channels}, Initializer::constant(1)),
       scope.parameter("bias", {channels}, Initializer::constant(0)),
       scope.buffer("running_mean", {channels}, Initializer::constant(0)),
       scope.buffer("running_var", {channels}, Initializer::constant(1))},
      input.shape, input.size() / channels, channels, settings.number("momentum", kFraction, 0.1),
      settings.number("epsilon", kEpsilon, kNormEpsilon), scope.frozen);
}

}  // namespace trainback
