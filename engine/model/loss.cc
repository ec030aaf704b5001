#include "engine/model/loss.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace trainback {
namespace {

constexpr std::array<std::string_view, 3> kLossNames{"cross_entropy", "binary_cross_entropy",
                                                     "mean_squared_error"};

constexpr int64_t kItemsAtOnce = 16;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

Loss::Loss(const Settings& model, const Shape& output, const Shape& target)
    : kind_(static_cast<Kind>(model.choice("loss", kLossNames))),
      name_(kLossNames.at(static_cast<size_t>(kind_))) {
  Shape wanted = output;
  if (kind_ == Kind::kCrossEntropy) {
    classes_ = wanted.back();
    wanted.pop_back();
    // A label is held as a float, and a larger one could round to a class that is not there.
    if (classes_ > kSize.high) {
      model.fail("layers",
                 fmt::format("they give {} classes; the limit is {}", classes_, kSize.high));
    }
  }
  items_per_row_ = element_count(wanted);
  const bool flat_match = (without_ones(wanted).size() == 1 || without_ones(target).size() == 1) &&
                          items_per_row_ == element_count(target);
  if (without_ones(wanted) == without_ones(target) || flat_match) return;
  const bool unflattened = kind_ == Kind::kCrossEntropy && element_count(target) == 1;
  model.fail(
      "layers",
      fmt::format(
          "the last layer does not fit the target: it gives {}, so {} needs \"{}\" to be {}, "
          "but that is {}{}",
          describe(output), name_, model.text("target"), describe(wanted), describe(target),
          unflattened ? "; is a flatten layer missing before a dense one?" : ""));
}

void Loss::evaluate(Compute& compute, const Part& part) const {
  const int64_t items = part.batch_rows * items_per_row_ - part.batch_padding;
  evaluate_items(compute, part, static_cast<float>(std::max<int64_t>(items, 1)));
  for (int64_t row = 0; row < std::ssize(part.padding); ++row) {
    const int64_t padding = part.padding[row];
    if (padding == 0) continue;
    const int64_t first = (row + 1) * items_per_row_ - padding;
    compute.zero(part.losses + first, padding);
    compute.zero(part.hits + first, padding);
    compute.zero(part.gradient + first * classes_, padding * classes_);
  }
}

void Loss::evaluate_items(Compute& compute, const Part& part, float count) const {
  if (Device* device = compute.device()) {
    return device->loss(kind_, {part.rows * items_per_row_, classes_}, count,
                        {part.output, part.target, part.losses, part.hits, part.gradient});
  }
  const Kernels& kernels = compute.kernels();
  // An item of cross entropy costs much the same up to a few vectors of classes.
  const int64_t grain =
      grain_of(kind_ == Kind::kCrossEntropy ? std::max<int64_t>(classes_, 256) : 1);
  compute.pool().split(part.rows * items_per_row_, grain, [&](int64_t begin, int64_t end, int) {
    if (kind_ == Kind::kCrossEntropy) {
      for (int64_t at = begin; at < end; at += kItemsAtOnce) {
        cross_entropy(kernels, part, count, at, std::min(end, at + kItemsAtOnce));
      }
      return;
    }
    const auto kernel =
        kind_ == Kind::kSquaredError ? kernels.squared_error : kernels.binary_cross_entropy;
    kernel(part.output + begin, part.target + begin, count, part.losses + begin,
           part.gradient + begin, end - begin);
    for (int64_t i = begin; i < end; ++i)
      part.hits[i] = (part.output[i] > 0) == (part.target[i] > 0.5F) ? 1 : 0;
  });
}

void Loss::cross_entropy(const Kernels& kernels, const Part& part, float count, int64_t begin,
                         int64_t end) const {
  std::array<float, kItemsAtOnce> sums{};
  for (int64_t i = begin; i < end; ++i) {
    const float* logits = part.output + i * classes_;
    float* gradient = part.gradient + i * classes_;
    const auto label = static_cast<int64_t>(part.target[i]);
    const SoftmaxScale scale = kernels.softmax(logits, 1, gradient, classes_);
    sums[i - begin] = scale.sum;
    part.losses[i] = logits[label] - scale.max;
    // Of equal logits, the first is the prediction.
    const bool hit = logits[label] == scale.max &&
                     std::find(logits, logits + label, scale.max) == logits + label;
    part.hits[i] = hit ? 1 : 0;
    gradient[label] -= 1;
  }
  kernels.apply(Function::kLog, sums.data(), sums.data(), end - begin);
  for (int64_t i = begin; i < end; ++i) part.losses[i] = sums[i - begin] - part.losses[i];
  float* gradients = part.gradient + begin * classes_;
  kernels.divide(gradients, count, gradients, (end - begin) * classes_);
}

}  // namespace trainback
