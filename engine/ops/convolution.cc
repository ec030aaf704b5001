#include <algorithm>
#include <limits>

#include "base/error.h"
#include "engine/ops/ops.h"
#include "engine/ops/patches.h"

namespace trainback::ops {
namespace {

// Where the windows of a convolution are, once its arrays are known to fit.
struct ConvolutionPlan {
  int64_t images;
  int64_t channels;
  int64_t filters;
  int64_t groups = 0;
  int64_t image_size = 0;
  std::vector<uint32_t> corners{0};
  std::vector<uint32_t> pixels{0};

  explicit ConvolutionPlan(const ConvolutionArrays& in)
      : images(in.images.size(0)), channels(in.images.size(-1)), filters(in.weight.size(0)) {
    const int rank = in.images.rank();
    if (in.weight.rank() != rank || std::ssize(in.stride) != rank - 2 ||
        in.dilation.size() != in.stride.size() || in.images.count() == 0 ||
        in.weight.count() == 0 || channels % in.weight.size(-1) != 0 ||
        filters % (channels / in.weight.size(-1)) != 0) {
      throw Error("the weight does not fit the images");
    }
    if (in.images.count() > std::numeric_limits<uint32_t>::max()) {
      throw Error("a batch of images has 2^32 values or more");
    }
    groups = channels / in.weight.size(-1);
    image_size = in.images.count() / images;
    Dims outputs{images};
    const Dims strides = View::row_major(nullptr, in.images.sizes).strides;
    for (int axis = 1; axis < rank - 1; ++axis) {
      const int64_t stride = in.stride[axis - 1];
      const int64_t dilation = in.dilation[axis - 1];
      const int64_t room = in.images.size(axis) - 1 - (in.weight.size(axis) - 1) * dilation;
      if (stride < 1 || dilation < 1 || room < 0) throw Error("the window does not fit the images");
      outputs.push_back(room / stride + 1);
      add_axis(corners, outputs.back(), stride * strides[axis]);
      add_axis(pixels, in.weight.size(axis), dilation * strides[axis]);
    }
    outputs.push_back(filters);
    in.images.require_row_major(in.images.sizes);
    in.outputs.require_row_major(outputs);
  }

  static void add_axis(std::vector<uint32_t>& offsets, int64_t count, int64_t apart) {
    std::vector<uint32_t> more;
    for (const uint32_t offset : offsets) {
      for (int64_t i = 0; i < count; ++i) more.push_back(offset + i * apart);
    }
    offsets = std::move(more);
  }

  Windows windows() const {
    return {corners.data(), std::ssize(corners), pixels.data(), std::ssize(pixels), channels};
  }
  Patches patches() const { return {windows(), image_size, images, filters, groups}; }
  int64_t output_size() const { return std::ssize(corners) * filters; }

  // As products, these would use one lane of each vector.
  bool is_depthwise() const { return groups > 1 && groups == channels && groups == filters; }
};

// Row-major memory for a weight whose filters come last, and that memory with the weight's axes.
struct FiltersLast {
  Allocation<float> room;
  View view;

  explicit FiltersLast(const View& weight) : room(allocate_untouched<float>(weight.count())) {
    Dims sizes = weight.sizes;
    std::rotate(sizes.begin(), sizes.begin() + 1, sizes.end());
    view = View::row_major(room.get(), sizes);
    for (Dims* dims : {&view.sizes, &view.strides}) {
      std::rotate(dims->begin(), dims->end() - 1, dims->end());
    }
  }
};

}  // namespace

void convolve(Compute& compute, const ConvolutionArrays& arrays, const MaybeView& bias) {
  const ConvolutionPlan plan(arrays);
  const float* weight = arrays.weight.require_row_major(arrays.weight.sizes).as();
  const float* added = bias ? bias->require_row_major({plan.filters}).as() : nullptr;
  if (!plan.is_depthwise()) {
    const Patches patches = plan.patches();
    return patches.forward(compute, plan.images, arrays.images.as(),
                           Matrix::row_major(weight, patches.size()).transposed(), added,
                           arrays.outputs.as());
  }
  const FiltersLast across(arrays.weight);
  copy(compute, arrays.weight, across.view);
  compute.for_each(plan.images, plan.output_size(), [&](int64_t image, int) {
    compute.kernels().depthwise(arrays.images.as() + image * plan.image_size, across.room.get(),
                                added, plan.windows(),
                                arrays.outputs.as() + image * plan.output_size());
  });
}

void convolve_to_images(Compute& compute, const ConvolutionArrays& arrays) {
  const ConvolutionPlan plan(arrays);
  const float* weight = arrays.weight.require_row_major(arrays.weight.sizes).as();
  if (!plan.is_depthwise()) {
    const Patches patches = plan.patches();
    compute.reserve_scratch(patches.scratch_floats());
    return patches.input_gradient(compute, plan.images, arrays.outputs.as(), weight,
                                  arrays.images.as());
  }
  const FiltersLast across(arrays.weight);
  copy(compute, arrays.weight, across.view);
  compute.for_each(plan.images, plan.output_size(), [&](int64_t image, int) {
    float* dx = arrays.images.as() + image * plan.image_size;
    compute.kernels().fill(0, dx, plan.image_size);
    compute.kernels().depthwise_input_gradient(arrays.outputs.as() + image * plan.output_size(),
                                               across.room.get(), plan.windows(), dx);
  });
}

void convolve_to_weight(Compute& compute, const ConvolutionArrays& arrays, const MaybeView& dbias) {
  const ConvolutionPlan plan(arrays);
  float* sums = dbias ? dbias->require_row_major({plan.filters}).as() : nullptr;
  const FiltersLast across(arrays.weight.require(arrays.weight.sizes));
  if (plan.is_depthwise()) {
    const int64_t n = arrays.weight.count();
    std::vector<float> by_image(plan.images * n);
    compute.for_each(plan.images, plan.output_size(), [&](int64_t image, int) {
      compute.kernels().depthwise_weight_gradient(arrays.images.as() + image * plan.image_size,
                                                  arrays.outputs.as() + image * plan.output_size(),
                                                  plan.windows(), by_image.data() + image * n);
    });
    moments(compute, {.x = View::row_major(by_image.data(), {1, plan.images, n}),
                      .first = View::row_major(across.room.get(), {1, n})});
    if (sums != nullptr) {
      const int64_t lines = arrays.outputs.count() / plan.filters;
      moments(compute, {.x = View::row_major(arrays.outputs.data, {1, lines, plan.filters}),
                        .first = View::row_major(sums, {1, plan.filters})});
    }
  } else {
    plan.patches().weight_gradient(compute, plan.images, arrays.images.as(), arrays.outputs.as(),
                                   across.room.get(), sums);
  }
  copy(compute, across.view, arrays.weight);
}

}  // namespace trainback::ops
