#include <algorithm>

#include "base/error.h"
#include "engine/ops/ops.h"

namespace trainback::ops {
namespace {

template <class T>
struct StridedMatrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  StridedMatrix(const View& view, int64_t number)
      : data(view.as<T>() + offset_of(view, number, view.rank() - 2)),
        row_stride(view.strides[view.rank() - 2]),
        column_stride(view.size(-1) == 1 ? 1 : view.strides.back()) {}

  T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

// One sum from 0 for each element, of products that are rounded.
template <class T>
void multiply_plainly(Compute& compute, const View& a, const View& b, const MaybeView& bias,
                      const View& c) {
  const int64_t m = c.size(-2);
  const int64_t n = c.size(-1);
  const int64_t k = a.size(-1);
  compute.for_each(c.count() / n, n * (k + 1), [&](int64_t line, int) {
    const StridedMatrix<T> left(a, line / m);
    const StridedMatrix<T> right(b, line / m);
    T* sums = &StridedMatrix<T>(c, line / m)(line % m, 0);
    std::fill_n(sums, n, T{0});
    for (int64_t i = 0; i < k; ++i) {
      for (int64_t j = 0; j < n; ++j) sums[j] += left(line % m, i) * right(i, j);
    }
    for (int64_t j = 0; bias && j < n; ++j) sums[j] += bias->as<T>()[j];
  });
}

Matrix matrix_at(const View& view, int64_t number) {
  const StridedMatrix<float> strided(view, number);
  return {strided.data, {strided.row_stride}, {strided.column_stride}};
}

}  // namespace

void matmul(Compute& compute, const View& a, const View& b, const MaybeView& bias, const View& c) {
  const int64_t m = c.size(-2);
  const int64_t n = c.size(-1);
  const int64_t k = a.size(-1);
  const auto sizes = [&](int64_t rows, int64_t columns) {
    Dims all = c.sizes;
    all.rbegin()[1] = rows;
    all.back() = columns;
    return all;
  };
  a.require(sizes(m, k), c.type);
  b.require(sizes(k, n), c.type);
  if (bias) bias->require_row_major({n}, c.type);
  if (c.count() == 0) return;
  if (n > 1 && c.strides.back() != 1) throw Error("a product's rows must be contiguous");
  if (c.type == Type::kFloat64 || k == 0) {
    return with_type(c.type, [&]<class T>(T) { multiply_plainly<T>(compute, a, b, bias, c); });
  }
  if (const Matrix first = matrix_at(b, 0); first.columns.stride != 1 && first.rows.stride != 1) {
    const Allocation<float> room = allocate_untouched<float>(b.count());
    const View packed = View::row_major(room.get(), b.sizes);
    copy(compute, b, packed);
    return matmul(compute, a, packed, bias, c);
  }
  const auto product = [&](int64_t number) {
    const StridedMatrix<float> result(c, number);
    return Product{.m = m,
                   .n = n,
                   .k = k,
                   .a = matrix_at(a, number),
                   .b = matrix_at(b, number),
                   .c = result.data,
                   .c_stride = result.row_stride,
                   .bias = bias ? bias->as() : nullptr};
  };
  const int64_t count = c.count() / (m * n);
  if (count < 2 * int64_t{compute.pool().threads()}) {
    for (int64_t number = 0; number < count; ++number) compute.matmul(product(number));
    return;
  }
  compute.for_each(count, divide_up(m * n * k, 32),
                   [&](int64_t number, int) { compute.matmul_in_task(product(number)); });
}

}  // namespace trainback::ops
