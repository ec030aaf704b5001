// Runs numbered tasks on several threads. Tasks write to separate places, so neither the number of
// threads nor who takes which task can change a bit.
//
// A step is dozens of jobs of a few microseconds, so workers spin between jobs and sleep only after
// a long wait. Each thread starts on its own share of the tasks, which keeps a row of the batch in
// one core's cache from job to job, and then takes what others have left. So a worker that has lost
// its core holds up no job that it has not begun.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace trainback {

class ThreadPool {
 public:
  static constexpr int kMaxThreads = 256;

  // Calls body(data) on up to that many threads, the caller's among them, and waits for all. This
  // is the signature of OpenMP's GOMP_parallel.
  using ForkJoin = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  // `threads` counts the caller. Given `fork_join`, the pool starts none and borrows them, since
  // two sets of spinning threads in one process would starve each other.
  explicit ThreadPool(int threads, ForkJoin fork_join = nullptr);
  ~ThreadPool();

  // The cores that this process may use.
  static int available_cores();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls task(number, thread) for each number below `tasks`, and returns when all have ended.
  // Rethrows what one of them threw. One caller at a time, and not from within a task.
  template <class Task>
  void run(int64_t tasks, const Task& task) {
    run_erased(tasks, &task, [](const void* erased, int64_t number, int thread) {
      (*static_cast<const Task*>(erased))(number, thread);
    });
  }

  // Calls body(begin, end, thread) on ranges that cover [0, count) and start at multiples of
  // `grain`, which should be a few microseconds of work.
  template <class Body>
  void split(int64_t count, int64_t grain, const Body& body) {
    const int64_t grains = (count + grain - 1) / grain;
    const int64_t tasks =
        std::min<int64_t>(grains, threads() == 1 ? 1 : threads() * kTasksPerThread);
    run(tasks, [&](int64_t task, int thread) {
      body(grains * task / tasks * grain, std::min(count, grains * (task + 1) / tasks * grain),
           thread);
    });
  }

  // While this lives, a thread that would otherwise spin calls `slice`, until that returns false.
  // A slice should take about a microsecond, and must not throw or use the pool. The calls never
  // overlap, and there may be none. One at a time for each pool.
  class IdleWork {
   public:
    IdleWork(ThreadPool& pool, std::function<bool()> slice);
    IdleWork(const IdleWork&) = delete;
    IdleWork& operator=(const IdleWork&) = delete;
    ~IdleWork();  // Waits for a slice that is under way.

   private:
    ThreadPool& pool_;
  };

 private:
  enum class Idle : uint8_t { kNone, kOffered, kTaken };

  using Invoke = void (*)(const void* task, int64_t number, int thread);
  static constexpr int64_t kTasksPerThread = 4;

  // The next task in the low half, the end in the high half.
  struct alignas(64) Share {
    std::atomic<uint64_t> range{0};
  };

  void run_erased(int64_t tasks, const void* task, Invoke invoke);
  void run_on_own_threads();
  void run_on_borrowed_threads();
  void take_tasks(int thread);
  bool do_idle_work();
  void work(int thread);
  void stop();

  std::vector<Share> shares_;
  ForkJoin fork_join_;
  std::vector<std::thread> workers_;
  std::mutex error_mutex_;
  std::exception_ptr error_;

  alignas(64) std::atomic<uint32_t> generation_{0};
  std::atomic<bool> stopping_{false};
  const void* task_ = nullptr;  // These two are read only by a thread that holds a task.
  Invoke invoke_ = nullptr;
  alignas(64) std::atomic<int64_t> unfinished_{0};
  alignas(64) std::atomic<Idle> idle_{Idle::kNone};
  std::function<bool()> idle_slice_;
};

}  // namespace trainback
