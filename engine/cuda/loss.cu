// model/loss.cc, with one line of lanes for each item of cross entropy.
#include "engine/cuda/lanes.h"

namespace trainback::cuda {
namespace {

void cross_entropy(const Gpu& gpu, Lines items, float count, LossArrays arrays) {
  for_each_line(gpu, items.count, [=] __device__(int64_t item) {
    const float* logits = arrays.output + item * items.width;
    float* gradient = arrays.gradient + item * items.width;
    const auto label = static_cast<int64_t>(arrays.target[item]);
    const SoftmaxScale scale = lanes::softmax(logits, 1, gradient, items.width);
    lanes::for_each(items.width, [&](lanes::Position at) {
      at.store(gradient, (at.i == label ? at.load(gradient) - 1 : at.load(gradient)) / count);
    });
    // Of equal logits, the first is the prediction.
    const float earlier = lanes::sum_over(label, [&](float running, lanes::Position at) {
      return at.load(logits) == scale.max ? 1.0F : running;
    });
    if (lanes::lane() != 0) return;
    arrays.losses[item] = lanes::log_of(scale.sum) - (logits[label] - scale.max);
    arrays.hits[item] = logits[label] == scale.max && earlier == 0 ? 1 : 0;
  });
}

void compare_elements(const Gpu& gpu, bool squared, int64_t n, float count, LossArrays a) {
  spread(gpu, n, [=] __device__(int64_t) {
    if (squared) {
      lanes::squared_error(a.output, a.target, count, a.losses, a.gradient, n);
    } else {
      lanes::binary_cross_entropy(a.output, a.target, count, a.losses, a.gradient, n);
    }
    lanes::for_each(n, [&](lanes::Position at) {
      at.store(a.hits, (at.load(a.output) > 0) == (at.load(a.target) > 0.5F) ? 1 : 0);
    });
  });
}

}  // namespace

void Gpu::loss(LossKind kind, Lines items, float count, const LossArrays& arrays) {
  if (kind == LossKind::kCrossEntropy) return cross_entropy(*this, items, count, arrays);
  compare_elements(*this, kind == LossKind::kSquaredError, items.count, count, arrays);
}

}  // namespace trainback::cuda
