// Times the matrix products of the gpt workload beside the peak of the same threads' FMA units, on
// each instruction set that has vectors. Fails if they reach less than 85% of it.
//
//   bench_products [ISA [THREADS]]
//
// The products and the peak take turns, and each counts with its best time.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "engine/kernels/compute.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/products.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainback::HWY_NAMESPACE {

// Independent chains in registers, with nothing to load. Returns how many FMAs of floats that was.
double spin_fma_units(int64_t rounds) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kChains = 12;
  const hn::CappedTag<float, 16> floats;
  static thread_local volatile float unknown = 0.5F;
  const auto factor = hn::Set(floats, unknown);
  hn::Vec<decltype(floats)> chains[kChains];
#pragma GCC unroll 16
  for (auto& chain : chains) chain = hn::Set(floats, unknown);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 16
    for (auto& chain : chains) chain = hn::MulAdd(factor, factor, chain);
  }
#pragma GCC unroll 16
  for (const auto& chain : chains) unknown = hn::GetLane(chain) > 0 ? 0.5F : 0.25F;
  return static_cast<double>(rounds * kChains * hn::Lanes(floats));
}

}  // namespace trainback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainback {
namespace {

constexpr double kTarget = 0.85;
constexpr int kRounds = 25;
constexpr int64_t kLines = int64_t{16} * 128;

struct DenseShape {
  const char* name;
  int64_t inputs;
  int64_t units;
  int layers;  // How many of them the model has.
};

constexpr DenseShape kGpt[] = {{"in_proj", 128, 384, 4},
                               {"out_proj", 128, 128, 4},
                               {"linear1", 128, 512, 4},
                               {"linear2", 512, 128, 4},
                               {"logits", 128, 256, 1}};

struct Timed {
  std::string name;
  Product product;
  int in_a_step;
  double seconds = INFINITY;

  double fmas() const { return static_cast<double>(product.m * product.n * product.k); }
};

double fmas_a_second(Compute& compute) {
  double (*spin)(int64_t) = nullptr;
#if HWY_ARCH_X86
  spin = compute.kernels().isa == Isa::kAvx2 ? N_AVX2::spin_fma_units : N_AVX3::spin_fma_units;
#else
  spin = N_NEON::spin_fma_units;
#endif
  const int64_t tasks = int64_t{8} * compute.pool().threads();
  const double each = spin(1);
  constexpr int64_t kSpins = 40000;
  const Stopwatch watch;
  compute.pool().run(tasks, [&](int64_t, int) { spin(kSpins); });
  return each * kSpins * static_cast<double>(tasks) / watch.seconds();
}

bool measure(Isa isa, int threads) {
  Compute compute({.threads = threads, .isa = isa});
  std::vector<Array<float>> arrays;
  const auto array = [&](int64_t floats) {
    float* values = arrays.emplace_back(compute.allocate(floats)).get();
    for (int64_t i = 0; i < floats; ++i)
      values[i] = static_cast<float>(i * 7919 % 1009 - 504) / 997;
    return values;
  };
  std::vector<Timed> all;
  for (const auto& [name, inputs, units, layers] : kGpt) {
    const Matrix x = Matrix::row_major(array(kLines * inputs), inputs);
    const Matrix weight = Matrix::row_major(array(inputs * units), units);
    const Matrix dy = Matrix::row_major(array(kLines * units), units);
    all.push_back({fmt::format("{} y", name),
                   {kLines, units, inputs, x, weight, array(kLines * units), units, array(units)},
                   layers});
    all.push_back({fmt::format("{} dx", name),
                   {kLines, inputs, units, dy, weight.transposed(), array(kLines * inputs), inputs},
                   layers});
    all.push_back({fmt::format("{} dw", name),
                   {inputs, units, kLines, x.transposed(), dy, array(inputs * units), units,
                    nullptr, array(units)},
                   layers});
  }

  double peak = 0;
  for (int round = 0; round < kRounds; ++round) {
    peak = std::max(peak, fmas_a_second(compute));
    for (Timed& timed : all) {
      const Stopwatch watch;
      compute.matmul(timed.product);
      timed.seconds = std::min(timed.seconds, watch.seconds());
    }
  }
  double fmas = 0;
  double seconds = 0;
  for (const Timed& timed : all) {
    fmt::print("  {:<12}{:5} x{:5} x{:5} {:7.0f} us {:5.1f}%\n", timed.name, timed.product.m,
               timed.product.n, timed.product.k, 1e6 * timed.seconds,
               100 * timed.fmas() / timed.seconds / peak);
    fmas += timed.in_a_step * timed.fmas();
    seconds += timed.in_a_step * timed.seconds;
  }
  const double share = fmas / seconds / peak;
  fmt::print("{}: a step's products take {:.1f} ms, at {:.1f}% of a peak of {:.0f} GFLOP/s: {}\n",
             name_of(isa), 1e3 * seconds, 100 * share, 2e-9 * peak,
             share >= kTarget ? "met" : "MISSED");
  return share >= kTarget;
}

}  // namespace
}  // namespace trainback

int main(int count, char** words) {
  using namespace trainback;
  bool met = true;
  for (const Isa isa : count > 1 ? std::vector{isa_named(words[1])} : available_isas()) {
    if (isa != Isa::kScalar) met &= measure(isa, count > 2 ? std::stoi(words[2]) : 2);
  }
  return met ? 0 : 1;
}
#endif
