#include <array>
#include <cmath>

#include "engine/kernels/double_math.h"
#include "engine/selftest/bench.h"

namespace trainback {
namespace {

using selftest::Bench;

void products(Bench& b, int64_t n) {
  const auto m = static_cast<int64_t>(1 + b.random.below(20));
  for (const int64_t k : {int64_t{1}, n + 5, n < 10 ? 2 * kGroupLength + 130 : kChainLength + 1}) {
    const Matrix a = b.random.bernoulli(0.5) ? Matrix::row_major(b.normal(m * k), k)
                                             : Matrix::row_major(b.normal(m * k), m).transposed();
    const float* weights = b.normal(k * n);
    Product product{m, n,           k,         a, Matrix::row_major(weights, n), b.zeros(m * n),
                    n, b.normal(n), b.zeros(n)};
    b.compute.matmul(product);
    product.b = Matrix::row_major(weights, k).transposed();
    product.c = b.zeros(m * n);
    product.column_sums = nullptr;
    b.compute.matmul_in_task(product);
  }
  const float* matrix = b.normal(m * n);
  b.kernels.transpose(matrix, n, m, n, b.zeros(m * n), m);
}

void randomness(Bench& b, int64_t n) {
  std::vector<uint32_t> words(4 * n);
  b.kernels.philox(0x0123456789ABCDEF, n, 0xFFFFFFFF - n / 2, n, words.data());  // Across a carry.
  b.keep_bytes(std::as_bytes(std::span(words)));
  const float* dropped = b.awkward(n);
  b.kernels.dropout(dropped, words.data(), 0x90000000, 1.1F, b.zeros(n), n);
  b.kernels.divide_bytes(reinterpret_cast<const uint8_t*>(words.data()), 255, b.zeros(n), n);
  b.keep(b.random.truncated_normal());
  const double x = b.random.uniform();
  const std::array doubles{cos_pi(x), integer_power(x, n), log_of_normal(x + 1e-9)};
  b.keep_bytes(std::as_bytes(std::span(doubles)));
}

void functions(Bench& b, int64_t n) {
  for (int code = 0; code <= static_cast<int>(Function::kErf); ++code) {
    const auto function = static_cast<Function>(code);
    const float* x = b.awkward(n);
    float* y = b.zeros(n);
    const float* dy = b.normal(n);
    b.kernels.apply(function, x, y, n);
    if (function < Function::kExp) b.kernels.apply_backward(function, x, y, dy, b.zeros(n), n);
  }
}

void sums(Bench& b, int64_t n) {
  const float* x = b.normal(n, 30);
  const float* other = b.normal(n);
  b.keep(b.kernels.sum(x, n));
  b.keep(b.kernels.dot(x, other, n));
  const float* awkward = b.awkward(n);
  b.kernels.add(awkward, x, b.zeros(n), n);
  b.kernels.divide(awkward, 3, b.zeros(n), n);
  float* y = b.zeros(n);
  const SoftmaxScale scale = b.kernels.softmax(x, 0.7F, y, n);
  b.keep(scale.max);
  b.keep(scale.sum);
  b.kernels.softmax_backward(y, other, 0.7F, b.zeros(n), n);
  b.kernels.softmax(awkward, 1, b.zeros(n), n);
}

void losses(Bench& b, int64_t n) {
  const float* x = b.awkward(n);
  const float* target = b.unit(n);
  for (const auto kernel : {b.kernels.binary_cross_entropy, b.kernels.squared_error}) {
    float* loss = b.zeros(2 * n);
    kernel(x, target, 7, loss, loss + n, n);
  }
}

void norms(Bench& b, int64_t n) {
  constexpr int64_t kRows = 5;
  const float* x = b.normal(kRows * n, 3);
  const float* dy = b.normal(kRows * n);
  const ColumnNorm norm{b.normal(n), b.unit(n), b.normal(n), b.normal(n)};
  float* moments = b.zeros(2);
  b.kernels.layer_norm(x, norm.weight, norm.bias, 1e-5F, b.zeros(n), moments, n);
  float* gradients = b.normal(3 * n);
  b.kernels.layer_norm_backward(x, norm.weight, moments, dy, gradients, gradients + n,
                                gradients + 2 * n, n);
  float* means = b.zeros(2 * n);
  b.kernels.column_moments(nullptr, x, norm.mean, kRows, n, b.zeros(2 * n));
  b.kernels.column_moments(dy, x, norm.mean, kRows, n, means);
  b.kernels.column_norm(x, norm, b.zeros(kRows * n), kRows, n);
  b.kernels.column_norm_backward(x, norm, means, dy, b.zeros(kRows * n), kRows, n);
}

void pooling(Bench& b, int64_t n) {
  const auto pixel = static_cast<uint32_t>(n);
  const std::array offsets{0U, pixel, 2 * pixel};
  const Windows overlapping{offsets.data(), 2, offsets.data(), 3, n};
  const float* x = b.awkward(4 * n);
  const float* dy = b.normal(2 * n);
  float* winner = b.zeros(2 * n);
  b.kernels.max_pool(x, overlapping, b.zeros(2 * n), winner);
  b.kernels.max_pool_backward(dy, winner, overlapping, b.zeros(4 * n));
  b.kernels.average_pool(x, overlapping, b.zeros(2 * n));
  b.kernels.average_pool_backward(dy, overlapping, b.zeros(4 * n));
}

void updates(Bench& b, int64_t n) {
  const Update update{0.5F, 0.01F, 0.99F, 0.1F, 0.9F, n % 2 == 0, 0.1F, 0.999F, 0.001F, 3, 1e-8F};
  for (const float* gradient : {b.normal(n), b.normal(n, 1e-30F), b.awkward(n)}) {
    float* weight = b.normal(n, 1e-30F);
    float* first = b.normal(n, 1e-30F);
    b.keep(b.kernels.adam(update, gradient, weight, first, b.zeros(n), n) ? 1 : 0);
    b.keep(b.kernels.sgd(update, gradient, weight, first, n) ? 1 : 0);
    b.keep(b.kernels.sgd(update, gradient, weight, nullptr, n) ? 1 : 0);
    b.kernels.blend(gradient, 0.01F, b.normal(n), n);
  }
}

}  // namespace

std::vector<SelftestCase> kernel_cases() {
  using selftest::at_every_length;
  return {at_every_length("kernels/products", products),
          at_every_length("kernels/randomness", randomness),
          at_every_length("kernels/functions", functions),
          at_every_length("kernels/sums", sums),
          at_every_length("kernels/losses", losses),
          at_every_length("kernels/norms", norms),
          at_every_length("kernels/pooling", pooling),
          at_every_length("kernels/updates", updates)};
}

}  // namespace trainback
