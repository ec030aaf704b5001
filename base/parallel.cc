#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <fstream>
#include <mutex>
#include <numeric>
#include <system_error>
#include <thread>
#include <vector>

namespace trainback {
namespace {

constexpr uint64_t kBytesPerThread = uint64_t{8} << 20;
constexpr uint64_t kMaxThreads = 8;  // This many threads outrun any disk.

thread_local double helpers_seconds = 0;

}  // namespace

int64_t usable_cores() {
  cpu_set_t allowed;
  int64_t cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : std::thread::hardware_concurrency();
  // A container may see every core and be allowed the time of two.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    cores = std::min(cores, (quota + period - 1) / period);
  }
  return std::max<int64_t>(cores, 1);
}

size_t threads_for(uint64_t bytes) {
  const uint64_t useful = std::min(bytes / kBytesPerThread, kMaxThreads);
  return useful <= 1 ? 1 : std::min<uint64_t>(useful, usable_cores());
}

void run_in_parallel(size_t count, size_t threads,
                     const std::function<void(size_t, size_t)>& task) {
  std::atomic<size_t> next{0};
  std::mutex mutex;
  std::exception_ptr error;
  size_t first_failed = count;
  const auto work = [&](size_t thread) {
    for (size_t number = next++; number < count; number = next++) {
      try {
        task(number, thread);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(mutex);
        if (number > first_failed) return;
        first_failed = number;
        error = std::current_exception();
      }
    }
  };

  std::vector<double> seconds(threads);
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  for (size_t thread = 1; thread < std::min(threads, count); ++thread) {
    try {
      helpers.emplace_back([&, thread] {
        work(thread);
        seconds[thread] = cpu_seconds_with_helpers();
      });
    } catch (const std::system_error&) {
      break;  // No more threads can be started, so the existing ones do all the work.
    }
  }
  work(0);
  for (std::thread& helper : helpers) helper.join();
  helpers_seconds += std::reduce(seconds.begin(), seconds.end());
  if (error) std::rethrow_exception(error);
}

double cpu_seconds_with_helpers() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return helpers_seconds + static_cast<double>(time.tv_sec) +
         1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace trainback
