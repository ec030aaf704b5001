#include "engine/ops/patches.h"

#include <algorithm>
#include <numeric>

namespace trainback::ops {
namespace {

constexpr int64_t kPatchesAtOnce = 192;

}  // namespace

Patches::Patches(const Windows& windows, int64_t image_size, int64_t images, int64_t filters,
                 int64_t groups)
    : image_size_(image_size),
      windows_(windows.count),
      filters_(filters),
      groups_(groups),
      group_channels_(windows.channels / groups),
      starts_(images * windows.count),
      elements_(windows.size * group_channels_),
      run_(size()) {
  for (int64_t image = 0; image < images; ++image) {
    for (int64_t i = 0; i < windows_; ++i)
      starts_[image * windows_ + i] = image * image_size + windows.corners[i];
  }
  for (int64_t pixel = 0; pixel < windows.size; ++pixel) {
    const int64_t at = pixel * group_channels_;
    std::iota(elements_.begin() + at, elements_.begin() + at + group_channels_,
              windows.pixels[pixel]);
    if (pixel > 0 && elements_[at] != elements_[at - 1] + 1) run_ = std::gcd(run_, at);
  }
}

Matrix Patches::of_group(const float* x, int64_t group) const {
  return {x + group * group_channels_, {.offsets = starts_.data()}, {.offsets = elements_.data()}};
}

void Patches::forward(Compute& compute, int64_t images, const float* x, const Matrix& weight,
                      const float* bias, float* y) const {
  const int64_t n = filters_ / groups_;
  for (int64_t group = 0; group < groups_; ++group) {
    compute.matmul({.m = images * windows_,
                    .n = n,
                    .k = size(),
                    .a = of_group(x, group),
                    .b = weight.from(0, group * n),
                    .c = y + group * n,
                    .c_stride = filters_,
                    .bias = bias != nullptr ? bias + group * n : nullptr});
  }
}

void Patches::weight_gradient(Compute& compute, int64_t images, const float* x, const float* dy,
                              float* dweight, float* dbias) const {
  const int64_t n = filters_ / groups_;
  for (int64_t group = 0; group < groups_; ++group) {
    compute.matmul({.m = size(),
                    .n = n,
                    .k = images * windows_,
                    .a = of_group(x, group).transposed(),
                    .b = Matrix::row_major(dy + group * n, filters_),
                    .c = dweight + group * n,
                    .c_stride = filters_,
                    .column_sums = dbias != nullptr ? dbias + group * n : nullptr});
  }
}

int64_t Patches::scratch_floats() const {
  return std::min(std::ssize(starts_), kPatchesAtOnce) * size();
}

// A task takes several small images, since a product of few rows spends its time on the weights.
void Patches::input_gradient(Compute& compute, int64_t images, const float* dy, const float* weight,
                             float* dx) const {
  const int64_t most = std::max<int64_t>(divide_up(images, compute.pool().threads()), 1);
  const int64_t together = std::clamp<int64_t>(kPatchesAtOnce / windows_, 1, most);
  const int64_t work = together * windows_ * size();
  compute.for_each(divide_up(images, together), work, [&](int64_t task, int thread) {
    const int64_t begin = task * together;
    const int64_t end = std::min(images, begin + together);
    std::fill(dx + begin * image_size_, dx + end * image_size_, 0.0F);
    for (int64_t first = begin * windows_; first < end * windows_; first += kPatchesAtOnce) {
      add_gradients(compute, first, std::min(kPatchesAtOnce, end * windows_ - first), dy, weight,
                    compute.scratch(thread), dx);
    }
  });
}

// Each patch's gradient is added into its image, in the order of the windows.
void Patches::add_gradients(const Compute& compute, int64_t first, int64_t count, const float* dy,
                            const float* weight, float* scratch, float* dx) const {
  const int64_t k = filters_ / groups_;
  for (int64_t group = 0; group < groups_; ++group) {
    compute.matmul_in_task({.m = count,
                            .n = size(),
                            .k = k,
                            .a = Matrix::row_major(dy + first * filters_ + group * k, filters_),
                            .b = Matrix::row_major(weight + group * k * size(), size()),
                            .c = scratch,
                            .c_stride = size()});
    for (int64_t patch = 0; patch < count; ++patch) {
      for (int64_t at = 0; at < size(); at += run_) {
        float* to = dx + group * group_channels_ + starts_[first + patch] + elements_[at];
        compute.kernels().add(to, scratch + patch * size() + at, to, run_);
      }
    }
  }
}

}  // namespace trainback::ops
