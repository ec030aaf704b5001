// One product of any size. If it has too few tiles to fill the GPU, its groups of k are worked out
// side by side and then added in order, which gives the same bits.
#include "engine/cuda/lanes.h"
#include "engine/cuda/tiled_product.h"

namespace trainback::cuda {
namespace {

struct Groups {
  Product whole;
  float* slots;  // One of m + 1 rows for each group, or null to keep the product whole.

  __device__ Product operator()(int64_t group) const {
    if (slots == nullptr) return whole;
    Product part = stretch_of(whole, group);
    part.c = slots + group * (whole.m + 1) * whole.n;
    part.c_stride = whole.n;
    if (whole.column_sums != nullptr) part.column_sums = part.c + whole.m * whole.n;
    return part;
  }
};

void add_groups(const Gpu& gpu, Product p, const float* slots, int64_t groups) {
  for_each_item(gpu, result_rows(p), p.n, [=] __device__(int64_t row) {
    float* c = row < p.m ? p.c + row * p.c_stride : p.column_sums;
    lanes::for_each(p.n, [&](lanes::Position at) {
      const float total = lanes::sum_of_parts(at, slots + row * p.n, groups, (p.m + 1) * p.n);
      at.store(c, row < p.m && p.bias != nullptr ? total + at.load(p.bias) : total);
    });
  });
}

}  // namespace

void Gpu::matmul(const Product& product) {
  constexpr int64_t kLarge = TileFeed<4>::kLines;
  const int64_t rows = result_rows(product);
  const int64_t large_tiles = divide_up(rows, kLarge) * divide_up(product.n, kLarge);
  const int64_t groups = divide_up(product.k, kGroupLength);
  const bool split = groups > 1 && large_tiles < 2 * processors_ &&
                     groups * (product.m + 1) * product.n <= group_sum_floats();
  const Groups parts{product, split ? group_sums_.get() : nullptr};
  const int64_t count = split ? groups : 1;
  if (count * large_tiles >= processors_ && std::min(rows, product.n) > kLarge / 2) {
    multiply<4>(*this, parts, count, rows, product.n);
  } else {
    multiply<2>(*this, parts, count, rows, product.n);
  }
  if (split) add_groups(*this, product, parts.slots, groups);
}

}  // namespace trainback::cuda
