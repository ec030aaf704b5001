// The threads, the kernels and the scratch memory that a run computes with. No choice made here
// changes a bit.
#pragma once

#include <optional>
#include <vector>

#include "engine/kernels/kernels.h"
#include "engine/kernels/thread_pool.h"
#include "snapshot/memory.h"

namespace trainback {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) {
  return divide_up(a, multiple) * multiple;
}

// The least that is worth a task, for work that costs a few vector instructions an element.
inline constexpr int64_t kElementGrain = 4096;

// How many items of this many elements make such a task.
constexpr int64_t grain_of(int64_t elements) { return divide_up(kElementGrain, elements); }

struct ComputeOptions {
  std::optional<int> threads;  // All cores by default.
  std::optional<Isa> isa;      // The fastest by default.
};

class Compute {
 public:
  explicit Compute(ComputeOptions options = {});

  const Kernels& kernels() const { return kernels_; }
  ThreadPool& pool() { return pool_; }

  // Calls body(item, thread) for `count` items of about `elements` each.
  template <class Body>
  void for_each(int64_t count, int64_t elements, const Body& body) {
    pool_.split(count, grain_of(elements), [&](int64_t begin, int64_t end, int thread) {
      for (int64_t item = begin; item < end; ++item) body(item, thread);
    });
  }

  // Of any size, on all threads.
  void matmul(const Product& product);

  // The same bits on the calling thread alone, for use within a task. Without column sums.
  void matmul_in_task(const Product& product) const;

  void add(const float* a, const float* b, float* y, int64_t n);
  void copy(const float* from, float* to, int64_t n);

  // Memory of each thread's own, which holds nothing from one task to the next.
  void reserve_scratch(int64_t floats);
  float* scratch(int thread) { return scratch_[thread].get(); }

 private:
  void multiply_groups(const Product& product, int64_t first_group, int64_t groups);

  const Kernels& kernels_;
  ThreadPool pool_;
  Allocation<float> group_sums_;
  std::vector<Allocation<float>> scratch_;
  int64_t scratch_floats_ = 0;
};

}  // namespace trainback
