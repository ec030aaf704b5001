#include "engine/ops/ops.h"
#include "engine/ops/pieces.h"

namespace trainback::ops {
namespace {

constexpr int64_t kCopyGrain = 16 * kPieceLength;
constexpr int64_t kTransposeTile = 64;

// `to` is contiguous along the last axis, and `from` along the one before it.
void copy_transposing(Compute& compute, const View& from, const View& to) {
  const int outer = to.rank() - 2;
  const int64_t rows = to.size(-1);
  const int64_t columns = to.size(-2);
  const int64_t bands = divide_up(columns, kTransposeTile);
  const int64_t from_stride = from.strides[outer + 1];
  const int64_t to_stride = to.strides[outer];
  const int64_t tasks = to.count() / (rows * columns) * bands;
  compute.for_each(
      tasks, divide_up(rows * std::min(columns, kTransposeTile), 4), [&](int64_t task, int) {
        const int64_t left = task % bands * kTransposeTile;
        const float* source = from.as() + offset_of(from, task / bands, outer) + left;
        float* target = to.as() + offset_of(to, task / bands, outer) + left * to_stride;
        for (int64_t top = 0; top < rows; top += kTransposeTile) {
          compute.kernels().transpose(
              source + top * from_stride, from_stride, std::min(kTransposeTile, rows - top),
              std::min(kTransposeTile, columns - left), target + top, to_stride);
        }
      });
}

template <class T>
void copy_lines(Compute& compute, const View& from, const View& to) {
  const int outer = to.rank() - 1;
  const int64_t width = to.size(-1);
  const int64_t from_stride = from.strides.back();
  const int64_t to_stride = to.strides.back();
  compute.pool().split(to.count(), kCopyGrain, [&](int64_t begin, int64_t end, int) {
    for (int64_t line = begin / width; line * width < end; ++line) {
      const int64_t left = std::max<int64_t>(begin - line * width, 0);
      const int64_t right = std::min(end - line * width, width);
      const T* source = from.as<T>() + offset_of(from, line, outer);
      T* target = to.as<T>() + offset_of(to, line, outer);
      if (from_stride == 1 && to_stride == 1) {
        std::copy(source + left, source + right, target + left);
      } else {
        for (int64_t i = left; i < right; ++i) target[i * to_stride] = source[i * from_stride];
      }
    }
  });
}

}  // namespace

void copy(Compute& compute, const View& from, const View& to) {
  from.require(to.sizes, to.type);
  if (to.count() == 0) return;
  std::vector<int> axes = to.memory_order();
  View source = from.permuted(axes);
  View target = to.permuted(axes);
  join_axes({&source, &target});
  const int last = target.rank() - 1;
  const auto unit = std::ranges::find(source.strides, 1) - source.strides.begin();
  if (to.type != Type::kFloat32 || target.strides[last] != 1 || unit >= last) {
    return with_type(to.type, [&]<class T>(T) { copy_lines<T>(compute, source, target); });
  }
  for (View* view : {&source, &target}) {
    for (Dims* dims : {&view->sizes, &view->strides}) {
      std::rotate(dims->begin() + unit, dims->begin() + unit + 1, dims->end() - 1);
    }
  }
  copy_transposing(compute, source, target);
}

}  // namespace trainback::ops
