// Times every matrix product within a run file's training step, beside the peak of the same
// threads' FMA units, on each instruction set that has vectors. Fails below 85% of that peak.
//
//   bench_products RUN.toml [ISA [THREADS]]
//
// A product's time includes its copies and its waits for memory, but not a thread's wait for the
// others. Steps and the peak take turns, and each counts with its best time.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/train/trainer.h"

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
constexpr int kSteps = 100;

struct Spent {
  double fmas = 0;
  double seconds = 0;  // Of all threads.
};

// What the current step has spent on each kind of product.
std::map<std::string_view, Spent> spent;
std::mutex spent_mutex;
const Kernels* untimed = nullptr;

std::string_view kind_of(const Product& p) {
  if (p.wanted != nullptr) return "attention";
  if (p.a.rows.offsets != nullptr) return "patches of images";
  return p.a.rows.stride == 1 ? "a transposed" : p.b.rows.stride == 1 ? "b transposed" : "plain";
}

void timed_matmul(const Product& p, PackedBlock& packed) {
  const Stopwatch watch;
  untimed->matmul(p, packed);
  const double seconds = watch.seconds();
  const std::scoped_lock lock(spent_mutex);
  for (const std::string_view kind : {kind_of(p), {"total"}}) {
    spent[kind].fmas += static_cast<double>(p.m * p.n * p.k);
    spent[kind].seconds += seconds;
  }
}

// The FMAs a second of one thread, while all are at it.
double measure_peak(Compute& compute) {
  double (*spin)(int64_t) = nullptr;
#if HWY_ARCH_X86
  spin = compute.kernels().isa == Isa::kAvx2 ? N_AVX2::spin_fma_units : N_AVX3::spin_fma_units;
#else
  spin = N_NEON::spin_fma_units;
#endif
  std::vector<double> rates(size_t{8} * compute.pool().threads());
  compute.pool().run(std::ssize(rates), [&](int64_t task, int) {
    const Stopwatch watch;
    const double fmas = spin(100000);
    rates[task] = fmas / watch.seconds();
  });
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

bool measure(const Path& run_file, Isa isa, int threads) {
  untimed = &kernels_for(isa);
  Kernels timed = *untimed;
  timed.matmul = timed_matmul;
  Trainer trainer(RunFile::load(run_file), run_file.parent_path(),
                  {.compute = {.threads = threads, .kernels = &timed}});
  trainer.initialize();

  double peak = 0;
  std::map<std::string_view, Spent> best{{"total", {0, INFINITY}}};
  for (int step = 0; step < kSteps; ++step) {
    peak = std::max(peak, measure_peak(trainer.compute()));
    spent.clear();
    trainer.step();
    if (spent["total"].seconds < best["total"].seconds) best = spent;
  }
  const auto share = [&](const Spent& some) { return some.fmas / some.seconds / peak; };
  for (const auto& [kind, some] : best) {
    fmt::print("  {:<18}{:7.2f} ms {:5.1f}%\n", kind, 1e3 * some.seconds / threads,
               100 * share(some));
  }
  const bool met = share(best["total"]) >= kTarget;
  fmt::print("{}: a step's products reach {:.1f}% of a peak of {:.0f} GFLOP/s: {}\n", name_of(isa),
             100 * share(best["total"]), 2e-9 * peak * threads, met ? "met" : "MISSED");
  return met;
}

}  // namespace
}  // namespace trainback

int main(int count, char** words) try {
  using namespace trainback;
  if (count < 2) throw Error("usage: bench_products RUN.toml [ISA [THREADS]]");
  bool met = true;
  for (const Isa isa : count > 2 ? std::vector{isa_named(words[2])} : available_isas()) {
    if (isa != Isa::kScalar) met &= measure(words[1], isa, count > 3 ? std::stoi(words[3]) : 2);
  }
  return met ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
#endif
