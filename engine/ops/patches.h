// Convolution as a matrix product whose rows are the patches of channels-last images, read in
// place.
#pragma once

#include <span>
#include <vector>

#include "engine/kernels/compute.h"

namespace trainback::ops {

class Patches {
 public:
  // For up to `images` images of `image_size` values, which must have fewer than 2^32 in all.
  // Each of the `groups` has its share of the channels and of the filters.
  Patches(const Windows& windows, int64_t image_size, int64_t images, int64_t filters,
          int64_t groups = 1);

  int64_t size() const {
    return std::ssize(elements_);
  }  // Of a patch: [pixel, channel of a group].

  // `weight` is [patch, filter], and y [image, window, filter]. The bias is optional.
  void forward(Compute& compute, int64_t images, const float* x, const Matrix& weight,
               const float* bias, float* y) const;

  // `dweight` is row-major [patch, filter]. `dbias` is optional.
  void weight_gradient(Compute& compute, int64_t images, const float* x, const float* dy,
                       float* dweight, float* dbias) const;

  // `weight` is row-major [filter, patch]. It needs scratch_floats() of the compute's scratch.
  void input_gradient(Compute& compute, int64_t images, const float* dy, const float* weight,
                      float* dx) const;
  int64_t scratch_floats() const;

 private:
  Matrix of_group(const float* x, int64_t group) const;
  void add_gradients(const Compute& compute, int64_t first, int64_t count, const float* dy,
                     const float* weight, float* scratch, float* dx) const;

  int64_t image_size_;
  int64_t windows_;  // Of one image.
  int64_t filters_;
  int64_t groups_;
  int64_t group_channels_;
  std::vector<uint32_t> starts_;    // Of each patch.
  std::vector<uint32_t> elements_;  // From a patch's start.
  int64_t run_ = 1;                 // The elements come in contiguous stretches of this length.
};

}  // namespace trainback::ops
