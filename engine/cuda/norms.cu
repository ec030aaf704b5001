// Softmax, layer norm and batch norm. A sum down columns takes two launches: one for each block of
// lines, and one that adds the blocks in order.
#include "engine/cuda/lanes.h"
#include "engine/graph/operation.h"

namespace trainback::cuda {
namespace {

constexpr int64_t blocks_of(Lines lines) { return divide_up(lines.count, kColumnSumBlock); }

constexpr int64_t lines_in_block(Lines lines, int64_t block) {
  const int64_t rest = lines.count - block * kColumnSumBlock;
  return rest < kColumnSumBlock ? rest : kColumnSumBlock;
}

// Each block has two sums for each column. This gives the total of the first or the second.
__device__ __forceinline__ float total_of(lanes::Position at, const float* sums, Lines lines,
                                          int which) {
  return lanes::sum_of_parts(at, sums + which * lines.width, blocks_of(lines), 2 * lines.width);
}

class AlongLines : public Operation {
 protected:
  AlongLines(Gpu& gpu, Lines row) : gpu_(gpu), row_(row) {}

  Lines lines_of(int64_t rows) const { return {rows * row_.count, row_.width}; }
  float* block_sums(Lines lines) const {
    return gpu_.scratch<float>(blocks_of(lines) * 2 * lines.width);
  }

  Gpu& gpu_;

 private:
  Lines row_;
};

class Softmax : public AlongLines {
 public:
  Softmax(Gpu& gpu, Lines row) : AlongLines(gpu, row) {}

  void forward(const Call& call) override {
    const Lines lines = lines_of(call.rows);
    const float* x = call.inputs[0].value;
    float* y = call.output.value;
    for_each_line(gpu_, lines.count, [=] __device__(int64_t line) {
      lanes::softmax(x + line * lines.width, 1, y + line * lines.width, lines.width);
    });
  }

  void backward(const Call& call) override {
    const Lines lines = lines_of(call.rows);
    const Operand y = call.output;
    float* dx = call.inputs[0].gradient;
    for_each_line(gpu_, lines.count, [=] __device__(int64_t line) {
      const int64_t at = line * lines.width;
      lanes::softmax_backward(y.value + at, y.gradient + at, 1, dx + at, lines.width);
    });
  }
};

class LayerNorm : public AlongLines {
 public:
  LayerNorm(Gpu& gpu, Lines row, float epsilon) : AlongLines(gpu, row), epsilon_(epsilon) {}

  // Saved: two moments for each line.
  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    block_sums(lines_of(max_rows));
    return 2 * lines_of(max_rows).count;
  }

  void forward(const Call& call) override {
    const Lines lines = lines_of(call.rows);
    const float* x = call.inputs[0].value;
    const float* weight = call.inputs[1].value;
    const float* bias = call.inputs[2].value;
    const float epsilon = epsilon_;
    float* y = call.output.value;
    float* moments = call.saved;
    for_each_line(gpu_, lines.count, [=] __device__(int64_t line) {
      const int64_t at = line * lines.width;
      float own[2];
      lanes::layer_norm(x + at, weight, bias, epsilon, y + at, own, lines.width);
      if (lanes::lane() != 0) return;
      moments[2 * line] = own[0];
      moments[2 * line + 1] = own[1];
    });
  }

  void backward(const Call& call) override {
    const Lines lines = lines_of(call.rows);
    const Operand x = call.inputs[0];
    const Operand weight = call.inputs[1];
    float* dbias = call.inputs[2].gradient;
    const float* dy = call.output.gradient;
    const float* moments = call.saved;
    if (x.gradient != nullptr) {
      for_each_line(gpu_, lines.count, [=] __device__(int64_t line) {
        const int64_t at = line * lines.width;
        lanes::layer_norm_backward<false>(x.value + at, weight.value, moments + 2 * line, dy + at,
                                          x.gradient + at, nullptr, nullptr, lines.width);
      });
    }
    if (weight.gradient == nullptr) return;
    float* sums = block_sums(lines);
    for_each_item(gpu_, blocks_of(lines), lines.width, [=] __device__(int64_t block) {
      lanes::for_each(lines.width, [&](lanes::Position at) {
        float scaled = 0;
        float plain = 0;
        for (int64_t i = 0; i < lines_in_block(lines, block); ++i) {
          const int64_t line = block * kColumnSumBlock + i;
          const float gradient = at.load(dy + line * lines.width);
          const float centred = at.load(x.value + line * lines.width) - moments[2 * line];
          scaled = lanes::fma(gradient, centred * moments[2 * line + 1], scaled);
          plain = plain + gradient;
        }
        at.store(sums + 2 * block * lines.width, scaled);
        at.store(sums + (2 * block + 1) * lines.width, plain);
      });
    });
    spread(gpu_, lines.width, [=] __device__(int64_t) {
      lanes::for_each(lines.width, [&](lanes::Position at) {
        at.store(weight.gradient, total_of(at, sums, lines, 0));
        at.store(dbias, total_of(at, sums, lines, 1));
      });
    });
  }

 private:
  float epsilon_;
};

// One pass of batch norm. The arrays but x have one value for each channel, and `spare` has two.
struct Channels {
  Lines lines;
  const float* x;
  float* mean;
  float* inverse_deviation;
  float* spare;
  float* running_mean;
  float* running_variance;
  float* block_sums;
  float momentum;
  float epsilon;

  __device__ float count() const { return static_cast<float>(lines.count); }
  __device__ float total(lanes::Position at, int which) const {
    return total_of(at, block_sums, lines, which);
  }
  __device__ void set_deviation(lanes::Position at, float variance) const {
    at.store(inverse_deviation, 1 / lanes::square_root(variance + epsilon));
  }
};

void sum_moments(const Gpu& gpu, Channels c, const float* factor) {
  for_each_item(gpu, blocks_of(c.lines), c.lines.width, [=] __device__(int64_t block) {
    const int64_t at = block * kColumnSumBlock * c.lines.width;
    lanes::column_moments(factor != nullptr ? factor + at : nullptr, c.x + at, c.mean,
                          lines_in_block(c.lines, block), c.lines.width,
                          c.block_sums + 2 * block * c.lines.width);
  });
}

void measure(Gpu& gpu, Channels c) {
  const int64_t n = c.lines.width;
  gpu.zero(c.mean, n);
  sum_moments(gpu, c, nullptr);
  spread(gpu, n, [=] __device__(int64_t) {
    lanes::for_each(n, [&](lanes::Position at) { at.store(c.mean, c.total(at, 0) / c.count()); });
  });
  sum_moments(gpu, c, nullptr);
  spread(gpu, n, [=] __device__(int64_t) {
    lanes::for_each(n, [&](lanes::Position at) {
      const float squares = c.total(at, 1);
      at.store(c.mean, at.load(c.mean) + c.total(at, 0) / c.count());
      at.store(c.spare, squares / lanes::at_least(c.count() - 1, 1));
      c.set_deviation(at, squares / c.count());
    });
    lanes::blend(c.mean, c.momentum, c.running_mean, n);
    lanes::blend(c.spare, c.momentum, c.running_variance, n);
  });
}

void recall(const Gpu& gpu, Channels c) {
  spread(gpu, c.lines.width, [=] __device__(int64_t) {
    lanes::for_each(c.lines.width, [&](lanes::Position at) {
      at.store(c.mean, at.load(c.running_mean));
      c.set_deviation(at, at.load(c.running_variance));
    });
  });
}

// Leaves the means of dy and of dy * (x - mean) in `spare`.
void sum_gradients(const Gpu& gpu, Channels c, const float* dy, float* dweight, float* dbias) {
  sum_moments(gpu, c, dy);
  spread(gpu, c.lines.width, [=] __device__(int64_t) {
    lanes::for_each(c.lines.width, [&](lanes::Position at) {
      const float plain = c.total(at, 0);
      const float centred = c.total(at, 1);
      at.store(dweight, centred * at.load(c.inverse_deviation));
      at.store(dbias, plain);
      at.store(c.spare, plain / c.count());
      at.store(c.spare + c.lines.width, centred / c.count());
    });
  });
}

class BatchNorm : public AlongLines {
 public:
  BatchNorm(Gpu& gpu, Lines row, float momentum, float epsilon, bool frozen)
      : AlongLines(gpu, row), momentum_(momentum), epsilon_(epsilon), frozen_(frozen) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    block_sums(lines_of(max_rows));
    return 4 * lines_of(max_rows).width;
  }

  void forward(const Call& call) override {
    const Channels c = channels_of(call);
    if (call.training && !frozen_) {
      measure(gpu_, c);
    } else {
      recall(gpu_, c);
    }
    const ColumnNorm norm = norm_of(call, c);
    const int64_t n = c.lines.width;
    float* y = call.output.value;
    for_each_item(gpu_, c.lines.count, n, [=] __device__(int64_t line) {
      lanes::column_norm(c.x + line * n, norm, y + line * n, 1, n);
    });
  }

  void backward(const Call& call) override {
    const Channels c = channels_of(call);
    const int64_t n = c.lines.width;
    const float* dy = call.output.gradient;
    if (frozen_) {
      gpu_.zero(c.spare, 2 * n);
    } else {
      sum_gradients(gpu_, c, dy, call.inputs[kWeight].gradient, call.inputs[kBias].gradient);
    }
    float* dx = call.inputs[kX].gradient;
    if (dx == nullptr) return;
    const ColumnNorm norm = norm_of(call, c);
    for_each_item(gpu_, c.lines.count, n, [=] __device__(int64_t line) {
      const int64_t at = line * n;
      lanes::column_norm_backward(c.x + at, norm, c.spare, dy + at, dx + at, 1, n);
    });
  }

 private:
  enum Input : uint8_t { kX, kWeight, kBias, kRunningMean, kRunningVariance };

  Channels channels_of(const Call& call) const {
    const Lines lines = lines_of(call.rows);
    return {.lines = lines,
            .x = call.inputs[kX].value,
            .mean = call.saved,
            .inverse_deviation = call.saved + lines.width,
            .spare = call.saved + 2 * lines.width,
            .running_mean = call.inputs[kRunningMean].value,
            .running_variance = call.inputs[kRunningVariance].value,
            .block_sums = block_sums(lines),
            .momentum = momentum_,
            .epsilon = epsilon_};
  }

  static ColumnNorm norm_of(const Call& call, const Channels& c) {
    return {c.mean, c.inverse_deviation, call.inputs[kWeight].value, call.inputs[kBias].value};
  }

  float momentum_;
  float epsilon_;
  bool frozen_;
};

}  // namespace

Device::Twin Gpu::softmax(Lines lines) { return std::make_unique<Softmax>(*this, lines); }

Device::Twin Gpu::layer_norm(Lines lines, float epsilon) {
  return std::make_unique<LayerNorm>(*this, lines, epsilon);
}

Device::Twin Gpu::batch_norm(Lines lines, float momentum, float epsilon, bool frozen) {
  return std::make_unique<BatchNorm>(*this, lines, momentum, epsilon, frozen);
}

}  // namespace trainback::cuda
