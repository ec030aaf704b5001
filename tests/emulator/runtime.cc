// CUDA's calls. A stream does its work as late as it may: only when something waits for it. So code
// that forgets to wait finds NaNs or old values.
#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <set>

#include "tests/emulator/emulator.h"
#include "tests/emulator/memory.h"

namespace trainback::emulator {
namespace {

struct Queue {
  std::deque<std::function<void()>> work;
  uint64_t done = 0;

  uint64_t end() const { return done + work.size(); }
};

// A place in a queue.
struct Mark {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;
};

}  // namespace
}  // namespace trainback::emulator

struct CUstream_st {
  std::shared_ptr<trainback::emulator::Queue> queue;
};

struct CUevent_st {
  trainback::emulator::Mark mark;
};

namespace trainback::emulator {
namespace {

std::mutex mutex;
Memory device_memory;
Memory pinned_memory;
std::set<cudaStream_t> streams;
std::set<cudaEvent_t> events;
std::string kernel_fault;  // Sticks, as on a real GPU.
thread_local std::string last_error;

cudaError_t refuse(const std::string& why, cudaError_t error = cudaErrorInvalidValue) {
  last_error = why;
  return error;
}

cudaError_t status() {
  return kernel_fault.empty() ? cudaSuccess : refuse(kernel_fault, cudaErrorLaunchFailure);
}

void run_until(const Mark& mark) {
  while (mark.queue && mark.queue->done < mark.count) {
    if (kernel_fault.empty()) mark.queue->work.front()();
    mark.queue->work.pop_front();
    ++mark.queue->done;
  }
}

cudaError_t wait_for(const Mark& mark) {
  if (mark.queue && mark.queue->done < mark.count) {
    device_memory.set_open(true);
    run_until(mark);
    device_memory.set_open(false);
  }
  return status();
}

Mark end_of(cudaStream_t stream) { return {stream->queue, stream->queue->end()}; }

template <class Body>
cudaError_t call(const Body& body) {
  const std::scoped_lock lock(mutex);
  if (machine.calls_before_failure >= 0 && machine.calls_before_failure-- == 0)
    return refuse("the failure that the test asked for");
  return kernel_fault.empty() ? body() : status();
}

cudaError_t push(cudaStream_t stream, std::function<void()> work) {
  if (!streams.contains(stream)) return refuse("no such stream; the default one is not allowed");
  stream->queue->work.push_back(std::move(work));
  return cudaSuccess;
}

// Like the real calls, this first waits for all streams.
cudaError_t free_from(Memory& memory, void* start) {
  const std::scoped_lock lock(mutex);
  for (cudaStream_t stream : streams) static_cast<void>(wait_for(end_of(stream)));
  if (memory.release(start)) return cudaSuccess;
  fmt::print(stderr, "freed memory that was never allocated, or was written out of bounds\n");
  std::abort();  // The caller is a destructor, which could only warn.
}

bool within(Triple size, Triple limit) {
  return size.volume() > 0 && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

}  // namespace

cudaError_t enqueue(Launch launch, cudaStream_t stream) {
  return call([&] {
    if (!within(launch.block, {1024, 1024, 64}) || launch.block.volume() > 1024)
      return refuse("the block's size is out of range");
    if (!within(launch.grid, {0x7FFFFFFF, 65535, 65535}))
      return refuse("the grid's size is out of range");
    for (const uintptr_t word : launch.words) {
      if (!device_memory.holds(reinterpret_cast<void*>(word), 0) && is_mapped(word))
        return refuse("a kernel is given a pointer to the host's memory");
    }
    return push(stream, [queued = std::move(launch)] { kernel_fault = run_grid(queued); });
  });
}

int64_t live_objects() {
  const std::scoped_lock lock(mutex);
  return static_cast<int64_t>(device_memory.count() + pinned_memory.count() + streams.size() +
                              events.size());
}

void forget_fault() {
  const std::scoped_lock lock(mutex);
  kernel_fault.clear();
}

}  // namespace trainback::emulator

using namespace trainback::emulator;

const char* cudaGetErrorString(cudaError_t /*error*/) { return last_error.c_str(); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine.driver_version;
  return call(status);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&] {
    if (machine.driver_version < CUDART_VERSION) return cudaErrorInsufficientDriver;
    *count = machine.gpus;
    return machine.gpus > 0 ? cudaSuccess : cudaErrorNoDevice;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"an emulated GPU", machine.capability / 10, machine.capability % 10,
                 machine.processors};
  return call(status);
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return call([&] {
    if (bytes > machine.memory - device_memory.used())
      return refuse("out of memory", cudaErrorMemoryAllocation);
    *memory = device_memory.allocate(bytes);
    device_memory.set_open(false);
    return cudaSuccess;
  });
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return call([&] {
    *memory = pinned_memory.allocate(bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* memory) { return free_from(device_memory, memory); }
cudaError_t cudaFreeHost(void* memory) { return free_from(pinned_memory, memory); }

cudaError_t cudaMemGetInfo(size_t* unused, size_t* total) {
  return call([&] {
    *unused = machine.memory - device_memory.used();
    *total = machine.memory;
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return call([&] {
    if (!device_memory.holds(to, bytes)) return refuse("a memset is not within device memory");
    return push(stream, [=] { std::memset(to, byte, bytes); });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&] {
    if (!(kind == cudaMemcpyHostToDevice ? pinned_memory : device_memory).holds(from, bytes) ||
        !(kind == cudaMemcpyDeviceToHost ? pinned_memory : device_memory).holds(to, bytes))
      return refuse("a copy is not within device memory or pinned memory, as its kind says");
    const auto [low, high] =
        std::minmax({reinterpret_cast<uintptr_t>(to), reinterpret_cast<uintptr_t>(from)});
    if (low + bytes > high) return refuse("a copy overlaps itself");
    if (kind == cudaMemcpyDeviceToHost) std::memset(to, Memory::kPoison, bytes);
    return push(stream, [=] { std::memcpy(to, from, bytes); });
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call([&] {
    streams.insert(*stream = new CUstream_st{std::make_shared<Queue>()});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  if (streams.erase(stream) == 0) return refuse("no such stream");
  static_cast<void>(wait_for(end_of(stream)));
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] {
    return streams.contains(stream) ? wait_for(end_of(stream)) : refuse("no such stream");
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call([&] {
    if (!events.contains(event)) return refuse("no such event");
    return push(stream, [mark = event->mark] { run_until(mark); });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([&] {
    events.insert(*event = new CUevent_st);
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::scoped_lock lock(mutex);
  if (events.erase(event) == 0) return refuse("no such event");
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] {
    if (!events.contains(event) || !streams.contains(stream))
      return refuse("no such event or stream");
    event->mark = end_of(stream);
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call(
      [&] { return events.contains(event) ? wait_for(event->mark) : refuse("no such event"); });
}
