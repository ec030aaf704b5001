// Operations in which each output depends on the inputs at its own position.
#include "engine/cuda/lanes.h"
#include "engine/graph/operation.h"
#include "engine/rng/stream.h"

namespace trainback::cuda {
namespace {

template <Function F>
class Activation : public Operation {
 public:
  Activation(Gpu& gpu, int64_t size) : gpu_(gpu), size_(size) {}

  void forward(const Call& call) override {
    const float* x = call.inputs[0].value;
    float* y = call.output.value;
    const int64_t n = call.rows * size_;
    spread(gpu_, n, [=] __device__(int64_t) { lanes::apply_as<F>(x, y, n); });
  }

  void backward(const Call& call) override {
    const Operand x = call.inputs[0];
    const Operand y = call.output;
    const int64_t n = call.rows * size_;
    spread(gpu_, n, [=] __device__(int64_t) {
      lanes::apply_backward_as<F>(x.value, y.value, y.gradient, x.gradient, n);
    });
  }

 private:
  Gpu& gpu_;
  int64_t size_;
};

struct Mask {
  uint64_t key;
  uint64_t substream;
  uint64_t first_word;
  uint32_t threshold;
  float scale;
};

// Each thread draws one block of four words. The first and the last may reach past the elements.
void drop(const Gpu& gpu, Mask mask, const float* from, float* to, int64_t n) {
  const auto skipped = static_cast<int64_t>(mask.first_word % 4);
  const int64_t blocks = divide_up(skipped + n, 4);
  spread(gpu, blocks, [=] __device__(int64_t) {
    lanes::for_each(blocks, [&](lanes::Position block) {
      const PhiloxBlock words = philox(mask.key, mask.substream, mask.first_word / 4 + block.i);
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int64_t i = 4 * block.i + word - skipped;
        if (i >= 0 && i < n) to[i] = words[word] < mask.threshold ? 0 : from[i] * mask.scale;
      }
    });
  });
}

class Dropout : public Operation {
 public:
  Dropout(Gpu& gpu, const Stream& stream, uint32_t threshold, float scale, int64_t size)
      : gpu_(gpu), stream_(stream), threshold_(threshold), scale_(scale), size_(size) {}

  void forward(const Call& call) override { pass(call, call.inputs[0].value, call.output.value); }
  void backward(const Call& call) override {
    pass(call, call.output.gradient, call.inputs[0].gradient);
  }

 private:
  void pass(const Call& call, const float* from, float* to) const {
    if (!call.training || threshold_ == 0) return gpu_.copy(from, to, call.rows * size_);
    const uint64_t first_word = stream_.counter() + call.first_row * size_;
    drop(gpu_, {stream_.key(), stream_.substream_number(), first_word, threshold_, scale_}, from,
         to, call.rows * size_);
  }

  Gpu& gpu_;
  const Stream& stream_;
  uint32_t threshold_;
  float scale_;
  int64_t size_;
};

template <Function F>
Device::Twin make_activation(Gpu& gpu, int64_t size) {
  return std::make_unique<Activation<F>>(gpu, size);
}

}  // namespace

void Gpu::add(const float* a, const float* b, float* y, int64_t n) {
  spread(*this, n, [=] __device__(int64_t) { lanes::add(a, b, y, n); });
}

Device::Twin Gpu::activation(Function function, int64_t size) {
  constexpr std::array kByFunction{
      make_activation<Function::kRelu>, make_activation<Function::kGelu>,
      make_activation<Function::kSilu>, make_activation<Function::kTanh>,
      make_activation<Function::kSigmoid>};
  const auto index = static_cast<size_t>(function);
  return index < kByFunction.size() ? kByFunction[index](*this, size) : nullptr;
}

Device::Twin Gpu::dropout(const Stream& stream, uint32_t threshold, float scale, int64_t size) {
  return std::make_unique<Dropout>(*this, stream, threshold, scale, size);
}

}  // namespace trainback::cuda
