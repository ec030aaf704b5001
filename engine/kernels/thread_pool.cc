#include "engine/kernels/thread_pool.h"

#include <sched.h>

#include <optional>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/stopwatch.h"
#include "engine/kernels/float_mode.h"
#include "engine/kernels/philox.h"

namespace trainback {
namespace {

constexpr int kSpinsBetweenYields = 256;
constexpr double kSecondsBeforeSleep = 1e-3;

// Spins briefly, then offers the core to others, in case the thread that it waits for needs it.
// It does not spin while `other_work` finds something to do.
template <class Done, class Work>
bool spin_until(const Done& done, const Work& other_work) {
  for (int spin = 0; spin < kSpinsBetweenYields; ++spin) {
    do {
      if (done()) return true;
    } while (other_work());
#if defined(__x86_64__)
    _mm_pause();
#else
    asm volatile("yield");
#endif
  }
  ::sched_yield();
  return false;
}

// The owner takes from the front and others from the back, so each keeps to neighbouring rows.
std::optional<uint32_t> claim(std::atomic<uint64_t>& share, bool from_front) {
  uint64_t range = share.load(std::memory_order_relaxed);
  while (low_word(range) < high_word(range)) {
    const uint64_t rest = from_front ? range + 1 : range - (uint64_t{1} << 32);
    if (share.compare_exchange_weak(range, rest, std::memory_order_acquire)) {
      return from_front ? low_word(range) : high_word(rest);
    }
  }
  return std::nullopt;
}

size_t checked(int threads) {
  if (threads < 1 || threads > ThreadPool::kMaxThreads) {
    throw Error("the number of threads must be from 1 to {}, got {}", ThreadPool::kMaxThreads,
                threads);
  }
  return threads;
}

}  // namespace

ThreadPool::ThreadPool(int threads, ForkJoin fork_join)
    : shares_(checked(threads)), fork_join_(fork_join) {
  if (fork_join != nullptr) return;
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw Error("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

int ThreadPool::available_cores() {
  return static_cast<int>(std::min<int64_t>(usable_cores(), kMaxThreads));
}

void ThreadPool::run_erased(int64_t tasks, const void* task, Invoke invoke) {
  if (tasks <= 1 || threads() == 1) {
    for (int64_t number = 0; number < tasks; ++number) invoke(task, number, 0);
    return;
  }
  task_ = task;
  invoke_ = invoke;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const int64_t count = threads();
  const auto start = [&](int64_t thread) { return low_word((tasks * thread + count - 1) / count); };
  for (int64_t thread = 0; thread < count; ++thread) {
    shares_[thread].range.store(join_words(start(thread), start(thread + 1)),
                                std::memory_order_release);
  }
  fork_join_ != nullptr ? run_on_borrowed_threads() : run_on_own_threads();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::run_on_own_threads() {
  ++generation_;
  generation_.notify_all();
  take_tasks(0);
  const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
  while (!spin_until(finished, [&] { return do_idle_work(); })) continue;
}

void ThreadPool::run_on_borrowed_threads() {
  struct Job {
    ThreadPool* pool;
    std::thread::id caller = std::this_thread::get_id();
    std::atomic<int> others{0};
  } job{this};
  const auto body = [](void* data) {
    Job& own = *static_cast<Job*>(data);
    const StandardFloatMode mode;
    own.pool->take_tasks(std::this_thread::get_id() == own.caller ? 0 : ++own.others);
  };
  fork_join_(body, &job, threads(), 0);
}

void ThreadPool::take_tasks(int thread) {
  int64_t done = 0;
  for (int other = 0; other < threads(); ++other) {
    std::atomic<uint64_t>& share = shares_[(thread + other) % threads()].range;
    while (const auto number = claim(share, other == 0)) {
      try {
        invoke_(task_, *number, thread);
      } catch (...) {
        const std::scoped_lock lock(error_mutex_);
        error_ = std::current_exception();
      }
      ++done;
    }
  }
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
}

ThreadPool::IdleWork::IdleWork(ThreadPool& pool, std::function<bool()> slice) : pool_(pool) {
  pool_.idle_slice_ = std::move(slice);
  pool_.idle_.store(Idle::kOffered, std::memory_order_release);
}

ThreadPool::IdleWork::~IdleWork() {
  const auto withdrawn = [&] {
    Idle found = Idle::kOffered;
    return pool_.idle_.compare_exchange_strong(found, Idle::kNone) || found == Idle::kNone;
  };
  while (!spin_until(withdrawn, [] { return false; })) continue;
}

bool ThreadPool::do_idle_work() {
  Idle found = idle_.load(std::memory_order_relaxed);
  if (found != Idle::kOffered || !idle_.compare_exchange_strong(found, Idle::kTaken)) return false;
  idle_.store(idle_slice_() ? Idle::kOffered : Idle::kNone, std::memory_order_release);
  return true;
}

void ThreadPool::work(int thread) {
  const StandardFloatMode mode;
  uint32_t seen = 0;
  while (true) {
    const Stopwatch waiting;
    const auto has_job = [&] { return generation_.load(std::memory_order_acquire) != seen; };
    while (!spin_until(has_job, [&] { return do_idle_work(); })) {
      if (waiting.seconds() > kSecondsBeforeSleep) generation_.wait(seen);
    }
    seen = generation_;
    if (stopping_) return;
    take_tasks(thread);
  }
}

}  // namespace trainback
