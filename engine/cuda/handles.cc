#include "engine/cuda/handles.h"

#include <cstdio>

#include "base/error.h"

namespace trainback::cuda {

void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess)
    throw Error("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

// A fault of the GPU fails every later call too, so while an error is on its way this says nothing.
void warn(cudaError_t status, const char* doing) noexcept {
  if (status == cudaSuccess || std::uncaught_exceptions() > 0) return;
  std::fprintf(stderr, "trainback: CUDA failed while %s: %s\n", doing, cudaGetErrorString(status));
}

void Destroy::operator()(cudaStream_t stream) const {
  warn(cudaStreamDestroy(stream), "closing a stream");
}

void Destroy::operator()(cudaEvent_t event) const {
  warn(cudaEventDestroy(event), "freeing an event");
}

void Destroy::operator()(std::byte* pinned) const {
  warn(cudaFreeHost(pinned), "freeing pinned memory");
}

Owned<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "opening a stream");
  return Owned<cudaStream_t>(stream);
}

Owned<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return Owned<cudaEvent_t>(event);
}

Pinned::Pinned(size_t bytes) : size_(bytes), copied_(make_event()) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "pinning the host's memory");
  memory_.reset(static_cast<std::byte*>(memory));
}

void Pinned::send(void* to, size_t bytes, cudaStream_t stream) const {
  check(cudaMemcpyAsync(to, data(), bytes, cudaMemcpyHostToDevice, stream), "copying to the GPU");
  check(cudaEventRecord(copied_.get(), stream), "copying to the GPU");
}

void Pinned::receive(const void* from, size_t bytes, cudaStream_t stream) const {
  check(cudaMemcpyAsync(data(), from, bytes, cudaMemcpyDeviceToHost, stream),
        "copying from the GPU");
  check(cudaEventRecord(copied_.get(), stream), "copying from the GPU");
}

void Pinned::wait() const { check(cudaEventSynchronize(copied_.get()), "running its queued work"); }

}  // namespace trainback::cuda
