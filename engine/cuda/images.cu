// Padding, convolution and pooling. Where the CPU adds each window's gradient into the image in
// turn, a thread here gathers those of one element, in the same order.
#include <vector>

#include "engine/cuda/lanes.h"
#include "engine/graph/operation.h"

namespace trainback::cuda {
namespace {

constexpr int64_t windows_in(const WindowGrid& grid) { return grid.output[0] * grid.output[1]; }
constexpr int64_t pixels_under(const WindowGrid& grid) { return grid.size[0] * grid.size[1]; }

// Of a window that is counted through the whole batch.
constexpr int64_t corner_of(const WindowGrid& grid, int64_t window) {
  const int64_t y = window / grid.output[1] % grid.output[0] * grid.stride[0];
  const int64_t x = window % grid.output[1] * grid.stride[1];
  return window / windows_in(grid) * grid.image_size + (y * grid.width + x) * grid.channels;
}

// From the window's corner.
constexpr int64_t offset_of(const WindowGrid& grid, int64_t place) {
  return (place / grid.size[1] * grid.width + place % grid.size[1]) * grid.channels;
}

template <class Offset>
Array<uint32_t> list_offsets(Gpu& gpu, int64_t count, const Offset& offset) {
  std::vector<uint32_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<uint32_t>(offset(i));
  Array<uint32_t> list = gpu.array<uint32_t>(count);
  gpu.upload(offsets.data(), list.get(), count * sizeof(uint32_t));
  return list;
}

// Sets a pixel of dx to the sum of term(window, place in it, channel) over the windows that hold
// it.
template <class Term>
__device__ __forceinline__ void gather(const WindowGrid& grid, int64_t pixel, float* dx,
                                       const Term& term) {
  const int64_t first_window = pixel / (grid.height * grid.width) * windows_in(grid);
  const int64_t y = pixel / grid.width % grid.height;
  const int64_t x = pixel % grid.width;
  const int64_t top = y < grid.size[0] ? 0 : (y - grid.size[0]) / grid.stride[0] + 1;
  const int64_t left = x < grid.size[1] ? 0 : (x - grid.size[1]) / grid.stride[1] + 1;
  lanes::for_each(grid.channels, [&](lanes::Position channel) {
    float total = 0;
    for (int64_t i = top; i < grid.output[0] && i * grid.stride[0] <= y; ++i) {
      for (int64_t j = left; j < grid.output[1] && j * grid.stride[1] <= x; ++j) {
        const int64_t place = (y - i * grid.stride[0]) * grid.size[1] + x - j * grid.stride[1];
        total = total + term(first_window + i * grid.output[1] + j, place, channel);
      }
    }
    channel.store(dx + pixel * grid.channels, total);
  });
}

class Pad : public Operation {
 public:
  Pad(Gpu& gpu, Lines image, Lines padded) : gpu_(gpu), image_(image), padded_(padded) {}

  void forward(const Call& call) override {
    gpu_.zero(call.output.value, call.rows * padded_.count * padded_.width);
    copy_lines(call.rows, call.inputs[0].value, call.output.value, true);
  }

  void backward(const Call& call) override {
    copy_lines(call.rows, call.output.gradient, call.inputs[0].gradient, false);
  }

  // Public, as nvcc wants of a function that holds a device lambda.
  void copy_lines(int64_t rows, const float* from, float* to, bool to_padded) const {
    const Lines image = image_;
    const Lines padded = padded_;
    for_each_item(gpu_, rows * image.count, image.width, [=] __device__(int64_t line) {
      const int64_t y = line % image.count + (padded.count - image.count) / 2;
      const int64_t inside =
          (line / image.count * padded.count + y) * padded.width + (padded.width - image.width) / 2;
      const int64_t plain = line * image.width;
      lanes::copy(from + (to_padded ? plain : inside), to + (to_padded ? inside : plain),
                  image.width);
    });
  }

 private:
  Gpu& gpu_;
  Lines image_;
  Lines padded_;
};

void gather_patches(const Gpu& gpu, WindowGrid grid, int64_t rows, const float* patches,
                    float* dx) {
  for_each_item(gpu, rows * grid.height * grid.width, grid.channels, [=] __device__(int64_t pixel) {
    gather(grid, pixel, dx, [&](int64_t window, int64_t place, lanes::Position channel) {
      return channel.load(patches + (window * pixels_under(grid) + place) * grid.channels);
    });
  });
}

class Conv2d : public Operation {
 public:
  Conv2d(Gpu& gpu, const WindowGrid& grid, int64_t filters)
      : gpu_(gpu),
        grid_(grid),
        filters_(filters),
        pixels_(windows_in(grid)),
        patch_(pixels_under(grid) * grid.channels) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    constexpr int64_t kScratchFloats = int64_t{1} << 25;
    grid_.require_listable(max_rows);
    patch_starts_ = list_offsets(gpu_, max_rows * pixels_,
                                 [&](int64_t window) { return corner_of(grid_, window); });
    patch_elements_ = list_offsets(gpu_, patch_, [&](int64_t i) {
      return offset_of(grid_, i / grid_.channels) + i % grid_.channels;
    });
    // A small GPU is filled by less.
    const int64_t room = std::min(kScratchFloats, gpu_.processors() << 18);
    rows_at_once_ = std::clamp<int64_t>(room / (pixels_ * patch_), 1, max_rows);
    gpu_.scratch<float>(rows_at_once_ * pixels_ * patch_);
    return 0;
  }

  void forward(const Call& call) override {
    gpu_.matmul({.m = call.rows * pixels_,
                 .n = filters_,
                 .k = patch_,
                 .a = patches(call),
                 .b = Matrix::row_major(call.inputs[1].value, filters_),
                 .c = call.output.value,
                 .c_stride = filters_,
                 .bias = call.optional_input(2).value});
  }

  void backward(const Call& call) override {
    const Matrix dy = Matrix::row_major(call.output.gradient, filters_);
    if (call.inputs[1].gradient != nullptr) {
      gpu_.matmul({.m = patch_,
                   .n = filters_,
                   .k = call.rows * pixels_,
                   .a = patches(call).transposed(),
                   .b = dy,
                   .c = call.inputs[1].gradient,
                   .c_stride = filters_,
                   .column_sums = call.optional_input(2).gradient});
    }
    if (call.inputs[0].gradient == nullptr) return;
    for (int64_t first = 0; first < call.rows; first += rows_at_once_) {
      const int64_t rows = std::min(rows_at_once_, call.rows - first);
      float* patch_gradients = gpu_.scratch<float>(rows * pixels_ * patch_);
      gpu_.matmul({.m = rows * pixels_,
                   .n = patch_,
                   .k = filters_,
                   .a = dy.from(first * pixels_, 0),
                   .b = Matrix::row_major(call.inputs[1].value, filters_).transposed(),
                   .c = patch_gradients,
                   .c_stride = patch_});
      gather_patches(gpu_, grid_, rows, patch_gradients,
                     call.inputs[0].gradient + first * grid_.image_size);
    }
  }

 private:
  Matrix patches(const Call& call) const {
    return {
        call.inputs[0].value, {.offsets = patch_starts_.get()}, {.offsets = patch_elements_.get()}};
  }

  Gpu& gpu_;
  WindowGrid grid_;
  int64_t filters_;
  int64_t pixels_;  // Of one output image.
  int64_t patch_;   // Values under the kernel.
  int64_t rows_at_once_ = 1;
  Array<uint32_t> patch_starts_;
  Array<uint32_t> patch_elements_;
};

class Pool : public Operation {
 public:
  Pool(Gpu& gpu, const WindowGrid& grid, bool maximum)
      : gpu_(gpu), grid_(grid), maximum_(maximum) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    pixels_ = list_offsets(gpu_, pixels_under(grid_),
                           [&](int64_t place) { return offset_of(grid_, place); });
    return maximum_ ? max_rows * windows_in(grid_) * grid_.channels : 0;
  }

  void forward(const Call& call) override {
    const WindowGrid grid = grid_;
    // One window, whose corner is its first pixel.
    const Windows one{pixels_.get(), 1, pixels_.get(), pixels_under(grid), grid.channels};
    const float* x = call.inputs[0].value;
    float* y = call.output.value;
    float* winner = maximum_ ? call.saved : nullptr;
    for_each_item(gpu_, call.rows * windows_in(grid), grid.channels,
                  [=] __device__(int64_t window) {
                    const int64_t at = window * grid.channels;
                    if (winner != nullptr) {
                      lanes::max_pool(x + corner_of(grid, window), one, y + at, winner + at);
                    } else {
                      lanes::average_pool(x + corner_of(grid, window), one, y + at);
                    }
                  });
  }

  void backward(const Call& call) override {
    const WindowGrid grid = grid_;
    const float* dy = call.output.gradient;
    const float* winner = maximum_ ? call.saved : nullptr;
    float* dx = call.inputs[0].gradient;
    const int64_t pixels = call.rows * grid.height * grid.width;
    for_each_item(gpu_, pixels, grid.channels, [=] __device__(int64_t pixel) {
      gather(grid, pixel, dx, [&](int64_t window, int64_t place, lanes::Position channel) {
        const int64_t at = window * grid.channels;
        if (winner == nullptr)
          return channel.load(dy + at) / static_cast<float>(pixels_under(grid));
        return channel.load(winner + at) == static_cast<float>(place) ? channel.load(dy + at)
                                                                      : 0.0F;
      });
    });
  }

 private:
  Gpu& gpu_;
  WindowGrid grid_;
  bool maximum_;
  Array<uint32_t> pixels_;
};

}  // namespace

Device::Twin Gpu::pad(Lines image, Lines padded) {
  return std::make_unique<Pad>(*this, image, padded);
}

Device::Twin Gpu::conv2d(const WindowGrid& grid, int64_t filters) {
  return std::make_unique<Conv2d>(*this, grid, filters);
}

Device::Twin Gpu::pool(const WindowGrid& grid, bool maximum) {
  return std::make_unique<Pool>(*this, grid, maximum);
}

}  // namespace trainback::cuda
