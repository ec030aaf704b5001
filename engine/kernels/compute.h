// The threads, the kernels, the scratch memory and the device that a run computes with. No choice
// made here changes a bit.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/memory.h"
#include "engine/kernels/device.h"
#include "engine/kernels/kernels.h"
#include "engine/kernels/thread_pool.h"

namespace trainback {

// The least that is worth a task, for work that costs a few vector instructions an element.
inline constexpr int64_t kElementGrain = 4096;

// How many items of this many elements make such a task.
constexpr int64_t grain_of(int64_t elements) { return divide_up(kElementGrain, elements); }

struct ComputeOptions {
  std::optional<int> threads;  // All cores by default.
  std::optional<Isa> isa;      // The fastest by default.
  // Such as open_cuda. The model and the optimizer then live there, and the data stages stay here.
  std::unique_ptr<Device> (*open_device)() = nullptr;
  ThreadPool::ForkJoin fork_join = nullptr;  // Lends the threads.
  const Kernels* kernels = nullptr;  // In place of those of `isa`, such as some that time them.
};

class Compute {
 public:
  explicit Compute(ComputeOptions options = {});

  const Kernels& kernels() const { return kernels_; }
  ThreadPool& pool() { return pool_; }
  Device* device() const { return device_.get(); }  // Null on the CPU.

  // Calls body(item, thread) for `count` items of about `elements` each.
  template <class Body>
  void for_each(int64_t count, int64_t elements, const Body& body) {
    pool_.split(count, grain_of(elements), [&](int64_t begin, int64_t end, int thread) {
      for (int64_t item = begin; item < end; ++item) body(item, thread);
    });
  }

  // These make and work on the model's arrays, which are the device's if there is one.
  Array<float> allocate(int64_t floats);
  Array<float> zeros(int64_t floats);
  void matmul(const Product& product);  // Of any size.
  // Two that do not depend on each other. Threads that are done with the first go on to the
  // second, so that should be the one with more rows: it is cut finer.
  void matmul(const Product& first, const Product& second);
  void add(const float* a, const float* b, float* y, int64_t n);
  void copy(const float* from, float* to, int64_t n);
  void zero(float* values, int64_t n);
  // Calls set(span) to overwrite all the values on the host: in place, or on their way to a device.
  void write(std::span<float> values, const std::function<void(std::span<float>)>& set);
  // For the host to look at: the values themselves, or from a device a copy of them in `room`.
  std::span<const float> read(std::span<const float> values, std::vector<float>& room);

  // The bits of matmul on the calling thread alone, for use within a task. Without column sums.
  void matmul_in_task(const Product& product) const;

  // Moves all of a layer's buffer towards `values`, once for each shard. Where processes share the
  // shards, that is noted down in `deferred` and done later, in the shards' order.
  struct Blend {
    std::vector<float> values;
    float share;
    float* average;
  };
  void blend_running(const float* values, float share, float* average, int64_t n);
  void defer_blends(std::vector<Blend>* deferred) { deferred_ = deferred; }

  // Memory of each thread's own, which holds nothing from one task to the next.
  void reserve_scratch(int64_t floats);
  float* scratch(int thread) { return scratch_[thread].get(); }

 private:
  const Kernels& kernels_;
  std::unique_ptr<Device> device_;
  ThreadPool pool_;
  Allocation<float> group_sums_;
  std::vector<Allocation<float>> scratch_;
  int64_t scratch_floats_ = 0;
  std::vector<Blend>* deferred_ = nullptr;
};

}  // namespace trainback
