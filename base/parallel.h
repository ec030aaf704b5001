// Spreads a few long jobs, such as the chunks of a snapshot, over threads that last for the call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace trainback {

// The cores that this process may use, within its affinity and its container's quota.
int64_t usable_cores();

// How many threads are worth starting to go through this much memory.
size_t threads_for(uint64_t bytes);

// Calls task(number, thread) for each number below `count`, starting them in order. Once one has
// thrown no more are started, and the error of the lowest number is thrown here.
void run_in_parallel(size_t count, size_t threads, const std::function<void(size_t, size_t)>& task);

// The processor time of this thread, plus that of the threads that it started by run_in_parallel().
double cpu_seconds_with_helpers();

}  // namespace trainback
