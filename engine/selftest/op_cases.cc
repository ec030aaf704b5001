#include <cmath>

#include "engine/ops/elementary.h"
#include "engine/ops/ops.h"
#include "engine/selftest/bench.h"

namespace trainback {
namespace {

using ops::Dims;
using ops::Type;
using ops::View;
using selftest::Bench;

View normal_view(Bench& b, const Dims& sizes) {
  return View::row_major(b.normal(ops::product_of(sizes)), sizes);
}

View zero_view(Bench& b, const Dims& sizes) {
  return View::row_major(b.zeros(ops::product_of(sizes)), sizes);
}

View as_doubles(std::vector<double>& values, const Dims& sizes) {
  values.resize(ops::product_of(sizes));
  return View::row_major(values.data(), sizes, Type::kFloat64);
}

void keep_doubles(Bench& b, const std::vector<double>& values) {
  const std::array hash{value_hash(DType::kFloat64, as_bytes(std::span(values)))};
  b.keep_bytes(as_bytes(std::span(hash)));
}

void in_both_types(Bench& b, std::string_view name, int inputs, int64_t n) {
  std::vector<View> singles;
  std::vector<View> doubles;
  std::vector<std::vector<double>> rooms(inputs + 1);
  for (int i = 0; i < inputs; ++i) {
    singles.push_back(View::row_major(b.awkward(n), {n}));
    rooms[i].assign(singles[i].as(), singles[i].as() + n);
    for (double& x : rooms[i]) x /= 3;
    doubles.push_back(as_doubles(rooms[i], {n}));
  }
  ops::pointwise(b.compute, name, singles, zero_view(b, {n}));
  ops::pointwise(b.compute, name, doubles, as_doubles(rooms.back(), {n}));
  keep_doubles(b, rooms.back());
}

void pointwise_ops(Bench& b, int64_t n) {
  for (const FormulaSignature& it : kFormulas) in_both_types(b, it.name, it.inputs, n);
  for (const ops::Elementary& it : ops::elementary_functions())
    in_both_types(b, it.name, it.inputs, n);
  const std::array strided{normal_view(b, {n, 70}).permuted({1, 0}), normal_view(b, {n}),
                           normal_view(b, {70, 1})};
  ops::pointwise(b.compute, "fma", strided, zero_view(b, {70, n}));
}

void sum_ops(Bench& b, int64_t n) {
  for (const Dims& sizes : {Dims{3, 9 * n, 1}, Dims{2, 131, n}}) {
    const Dims kept{sizes[0], sizes[2]};
    ops::moments(b.compute, {normal_view(b, sizes), normal_view(b, kept), normal_view(b, sizes),
                             zero_view(b, kept), zero_view(b, kept)});
  }
  const View left = normal_view(b, {5, n, 7}).permuted({0, 2, 1});
  const View right = normal_view(b, {5, n, 9});
  ops::matmul(b.compute, left, right, std::nullopt, zero_view(b, {5, 7, 9}));
  const View x = normal_view(b, {3, n});
  const View y = zero_view(b, {3, n});
  ops::softmax(b.compute, x, true, y);
  ops::softmax_backward(b.compute, y, x, true, zero_view(b, {3, n}));
}

void attention_ops(Bench& b, int64_t n) {
  const Dims queries{1, 2, n, 5};
  const Dims keys{1, 2, n + 2, 5};
  ops::AttentionInputs in{
      normal_view(b, queries), normal_view(b, keys), normal_view(b, keys), {}, n % 2 == 1, 0.4F};
  if (n % 3 == 1) in.mask = normal_view(b, {n + 2});
  const std::array out{zero_view(b, queries), zero_view(b, {1, 2, n}), zero_view(b, queries),
                       zero_view(b, keys), zero_view(b, keys)};
  ops::attention(b.compute, in, out[0], out[1]);
  ops::attention_backward(b.compute, in, out[0], out[2], out[3], out[4]);
}

void convolution_ops(Bench& b, int64_t n) {
  for (const int64_t group_channels : {2 * n, n, int64_t{1}}) {
    const int64_t filters = group_channels == 1 ? 2 * n : 6;
    const ops::ConvolutionArrays in{normal_view(b, {3, 5, 6, 2 * n}),
                                    normal_view(b, {filters, 2, 3, group_channels}),
                                    zero_view(b, {3, 2, 2, filters}),
                                    {2, 1},
                                    {1, 2}};
    ops::convolve(b.compute, in, normal_view(b, {filters}));
    ops::convolve_to_weight(b.compute, in, zero_view(b, {filters}));
    ops::convolve_to_images(b.compute, in);
  }
}

void random_ops(Bench& b, int64_t n) {
  std::vector<double> room;
  for (const auto draw : {ops::uniform, ops::normal}) {
    draw(b.compute, n, zero_view(b, {n, 9}));
    draw(b.compute, n, as_doubles(room, {n, 9}));
    keep_doubles(b, room);
  }
  ops::bernoulli(b.compute, n, 0.3, zero_view(b, {n, 9}));
}

}  // namespace

std::vector<SelftestCase> op_cases() {
  using selftest::at_every_length;
  return {at_every_length("ops/pointwise", pointwise_ops), at_every_length("ops/sums", sum_ops),
          at_every_length("ops/attention", attention_ops),
          at_every_length("ops/convolution", convolution_ops),
          at_every_length("ops/random", random_ops)};
}

}  // namespace trainback
