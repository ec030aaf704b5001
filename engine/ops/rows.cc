// The operators that normalize each row by itself.
#include <algorithm>
#include <array>

#include "engine/ops/column_sums.h"
#include "engine/ops/ops.h"

namespace trainback::ops {
namespace {

// Calls body(start of the row, its length).
template <class Body>
void for_each_row(Compute& compute, std::initializer_list<const View*> views, const Body& body) {
  const View& first = **views.begin();
  for (const View* view : views) view->require_row_major(first.sizes);
  if (first.count() == 0) return;
  const int64_t n = first.rank() == 0 ? 1 : first.size(-1);
  compute.for_each(first.count() / n, n, [&](int64_t row, int) { body(row * n, n); });
}

void require_fit(const LayerNormArrays& arrays) {
  arrays.x.require_row_major({arrays.x.size(0), arrays.x.size(1)});
  arrays.weight.require_row_major({arrays.x.size(1)});
  arrays.mean.require_row_major({arrays.x.size(0)});
  arrays.inverse_deviation.require_row_major({arrays.x.size(0)});
}

}  // namespace

void softmax(Compute& compute, const View& x, bool logarithm, const View& y) {
  for_each_row(compute, {&x, &y}, [&](int64_t at, int64_t n) {
    if (logarithm) return compute.kernels().log_softmax(x.as() + at, y.as() + at, n);
    compute.kernels().softmax(x.as() + at, 1, y.as() + at, n);
  });
}

void softmax_backward(Compute& compute, const View& y, const View& dy, bool logarithm,
                      const View& dx) {
  const Kernels& kernels = compute.kernels();
  for_each_row(compute, {&y, &dy, &dx}, [&](int64_t at, int64_t n) {
    if (logarithm) return kernels.log_softmax_backward(y.as() + at, dy.as() + at, dx.as() + at, n);
    kernels.softmax_backward(y.as() + at, dy.as() + at, 1, dx.as() + at, n);
  });
}

void layer_norm(Compute& compute, const LayerNormArrays& arrays, const View& bias, float epsilon,
                const View& y) {
  require_fit(arrays);
  bias.require_row_major(arrays.weight.sizes);
  for_each_row(compute, {&arrays.x, &y}, [&](int64_t at, int64_t n) {
    std::array<float, 2> both{};
    compute.kernels().layer_norm(arrays.x.as() + at, arrays.weight.as(), bias.as(), epsilon,
                                 y.as() + at, both.data(), n);
    arrays.mean.as()[at / n] = both[0];
    arrays.inverse_deviation.as()[at / n] = both[1];
  });
}

void layer_norm_backward(Compute& compute, const LayerNormArrays& arrays, const View& dy,
                         const View& dx, const View& dweight, const View& dbias) {
  require_fit(arrays);
  for (const View* view : {&dy, &dx}) view->require_row_major(arrays.x.sizes);
  for (const View* view : {&dweight, &dbias}) view->require_row_major(arrays.weight.sizes);
  const int64_t rows = arrays.x.size(0);
  const int64_t n = arrays.x.size(1);
  if (n == 0) return;
  std::vector<float> totals(column_sum_floats(std::max<int64_t>(rows, 1), 2 * n));
  sum_columns(compute, rows, 2 * n, totals.data(),
              [&](int64_t first, int64_t count, float* sums, int) {
                for (int64_t row = first; row < first + count; ++row) {
                  const std::array both{arrays.mean.as()[row], arrays.inverse_deviation.as()[row]};
                  compute.kernels().layer_norm_backward(arrays.x.as() + row * n, arrays.weight.as(),
                                                        both.data(), dy.as() + row * n,
                                                        dx.as() + row * n, sums, sums + n, n);
                }
              });
  std::copy_n(totals.data(), n, dweight.as());
  std::copy_n(totals.data() + n, n, dbias.as());
}

}  // namespace trainback::ops
