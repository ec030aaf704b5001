#include <algorithm>

#include "engine/ops/ops.h"

namespace trainback::ops {
namespace {

// A row is summed in blocks of this many elements, and columns in blocks of kColumnSumBlock lines.
constexpr int64_t kRowSumBlock = 1024;

// `sums` gets `inner` first moments and then `inner` second ones.
void sum_block(const Kernels& kernels, const float* a, const float* x, const float* centre,
               int64_t lines, int64_t inner, float* sums) {
  if (inner == 1) return kernels.row_moments(a, x, *centre, lines, sums);
  (inner < 128 ? kernels.column_moments : kernels.line_moments)(a, x, centre, lines, inner, sums);
}

void sum_block(const Kernels& /*kernels*/, const double* a, const double* x, const double* centre,
               int64_t lines, int64_t inner, double* sums) {
  std::fill_n(sums, 2 * inner, 0.0);
  for (int64_t start = 0; start < lines * inner; start += inner) {
    for (int64_t i = 0; i < inner; ++i) {
      const double centred = x[start + i] - centre[i];
      const double term = a != nullptr ? a[start + i] : centred;
      sums[i] += term;
      sums[inner + i] += term * centred;
    }
  }
}

template <class T>
void moments_as(Compute& compute, const Moments& arrays) {
  const int64_t outer = arrays.x.size(0);
  const int64_t n = arrays.x.size(1);
  const int64_t inner = arrays.x.size(2);
  const int64_t length = inner == 1 ? kRowSumBlock : kColumnSumBlock;
  const int64_t blocks = divide_up(n, length);
  const std::vector<T> zeros(arrays.centre ? 0 : inner);
  const Allocation<T> partial = allocate_untouched<T>(outer * blocks * 2 * inner + 1);
  const int64_t work = divide_up(std::min(n + 1, length) * inner, 4);
  compute.for_each(outer * blocks, work, [&](int64_t task, int) {
    const int64_t line = task % blocks * length;
    const int64_t start = (task / blocks * n + line) * inner;
    sum_block(compute.kernels(), arrays.a ? arrays.a->as<T>() + start : nullptr,
              arrays.x.as<T>() + start,
              arrays.centre ? arrays.centre->as<T>() + task / blocks * inner : zeros.data(),
              std::min(length, n - line), inner, partial.get() + task * 2 * inner);
  });
  const auto add_blocks = [&](const T* sums, T* totals) {
    compute.for_each(outer, inner * (blocks + 1), [&](int64_t at, int) {
      for (int64_t i = 0; i < inner; ++i) {
        double total = 0;
        for (int64_t block = 0; block < blocks; ++block) {
          total += sums[(at * blocks + block) * 2 * inner + i];
        }
        totals[at * inner + i] = static_cast<T>(total);
      }
    });
  };
  if (arrays.first) add_blocks(partial.get(), arrays.first->as<T>());
  if (arrays.second) add_blocks(partial.get() + inner, arrays.second->as<T>());
}

}  // namespace

void moments(Compute& compute, const Moments& arrays) {
  const View& x = arrays.x;
  x.require_row_major({x.size(0), x.size(1), x.size(2)}, x.type);
  if (arrays.a) arrays.a->require_row_major(x.sizes, x.type);
  for (const MaybeView* each : {&arrays.centre, &arrays.first, &arrays.second}) {
    if (*each) (*each)->require_row_major({x.size(0), x.size(2)}, x.type);
  }
  if (x.size(0) * x.size(2) == 0) return;
  with_type(x.type, [&]<class T>(T) { moments_as<T>(compute, arrays); });
}

}  // namespace trainback::ops
