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
#include <utility>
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
constexpr int kRounds = 100;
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
  std::function<void()> run;
  int64_t fmas;
  int in_a_step;
  double seconds = INFINITY;
};

// Hands out parts of one allocation, as the graph does for its activations.
class Arrays {
 public:
  explicit Arrays(Compute& compute) : memory_(compute.allocate(int64_t{16} << 20)) {}

  float* operator()(int64_t floats) {
    float* values = memory_.get() + std::exchange(used_, used_ + floats);
    for (int64_t i = 0; i < floats; ++i)
      values[i] = static_cast<float>(i * 7919 % 1009 - 504) / 997;
    return values;
  }

 private:
  Array<float> memory_;
  int64_t used_ = 0;
};

std::vector<Timed> dense_products(Compute& compute, Arrays& array) {
  std::vector<Timed> all;
  for (const DenseShape& shape : kGpt) {
    const auto add = [&](const char* result, const Product& p) {
      all.push_back({fmt::format("{} {}, {} x {} x {}", shape.name, result, p.m, p.n, p.k),
                     [&compute, p] { compute.matmul(p); }, p.m * p.n * p.k, shape.layers});
    };
    const int64_t inputs = shape.inputs;
    const int64_t units = shape.units;
    const Matrix x = Matrix::row_major(array(kLines * inputs), inputs);
    const Matrix weight = Matrix::row_major(array(inputs * units), units);
    const Matrix dy = Matrix::row_major(array(kLines * units), units);
    add("y", {kLines, units, inputs, x, weight, array(kLines * units), units, array(units)});
    add("dx", {kLines, inputs, units, dy, weight.transposed(), array(kLines * inputs), inputs});
    add("dw", {inputs, units, kLines, x.transposed(), dy, array(inputs * units), units, nullptr,
               array(units)});
  }
  return all;
}

// A head has two each of three products, in causal bands: see engine/layers/attention.cc.
Timed attention_products(Compute& compute, Arrays& array) {
  constexpr int64_t kLength = 128;
  constexpr int64_t kHeads = 4;
  constexpr int64_t kDepth = 32;
  constexpr int64_t kBand = 32;
  constexpr int64_t kStride = 3 * kHeads * kDepth;
  constexpr int64_t kTasks = kLines / kLength * kHeads;
  const float* inputs = array(kLines * kStride);
  float* outputs = array(kLines * kStride);
  float* squares = array(kTasks * kLength * kLength);
  const Matrix across = Matrix::row_major(array(kDepth * kLength), kLength);
  const auto head = [=, &compute](int64_t task, int) {
    const int64_t at = task / kHeads * kLength * kStride + task % kHeads * kDepth;
    float* square = squares + task * kLength * kLength;
    const Matrix weights = Matrix::row_major(square, kLength);
    const Matrix rows = Matrix::row_major(inputs + at, kStride);
    const auto in_bands = [&](const auto& product) {
      for (int64_t top = 0; top < kLength; top += kBand) compute.matmul_in_task(product(top));
    };
    in_bands([&](int64_t top) -> Product {
      return {kBand,  top + kBand, kDepth, rows.from(top, 0), across, square + top * kLength,
              kLength};
    });
    in_bands([&](int64_t top) -> Product {
      return {kBand,
              kDepth,
              top + kBand,
              weights.from(top, 0),
              rows.from(0, kStride / 3),
              outputs + at + top * kStride,
              kStride};
    });
    in_bands([&](int64_t top) -> Product {
      return {kBand,
              kDepth,
              kLength - top,
              weights.transposed().from(top, top),
              rows.from(top, 2 * kStride / 3),
              outputs + at + top * kStride + kStride / 3,
              kStride};
    });
  };
  return {"attention", [=, &compute] { compute.for_each(kTasks, kLength * kLength, head); },
          kTasks * 3 * kDepth * kLength * (kLength + kBand) / 2, 2 * 4};
}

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
  Arrays arrays(compute);
  std::vector<Timed> all = dense_products(compute, arrays);
  all.push_back(attention_products(compute, arrays));

  double peak = 0;
  for (int round = 0; round < kRounds; ++round) {
    peak = std::max(peak, fmas_a_second(compute));
    for (Timed& timed : all) {
      const Stopwatch watch;
      timed.run();
      timed.seconds = std::min(timed.seconds, watch.seconds());
    }
  }
  double fmas = 0;
  double seconds = 0;
  for (const Timed& timed : all) {
    const auto own_fmas = static_cast<double>(timed.fmas);
    fmt::print("  {:<32}{:7.0f} us {:5.1f}%\n", timed.name, 1e6 * timed.seconds,
               100 * own_fmas / timed.seconds / peak);
    fmas += timed.in_a_step * own_fmas;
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
