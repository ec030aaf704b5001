// CUDA's statuses as errors, and its objects with owners.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

namespace trainback::cuda {

// Throws Error unless the status is success. `doing` ends the sentence "CUDA failed while ...".
void check(cudaError_t status, const char* doing);

// For a destructor, which cannot throw.
void warn(cudaError_t status, const char* doing) noexcept;

struct Destroy {
  void operator()(cudaStream_t stream) const;
  void operator()(cudaEvent_t event) const;
  void operator()(std::byte* pinned) const;
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy>;

Owned<cudaStream_t> make_stream();
Owned<cudaEvent_t> make_event();

// A pinned buffer of the host's, and when the last copy to or from it ends.
class Pinned {
 public:
  explicit Pinned(size_t bytes);

  std::byte* data() const { return memory_.get(); }
  size_t size() const { return size_; }

  // These only start a copy. Neither the host nor another copy may use the buffer before wait().
  void send(void* to, size_t bytes, cudaStream_t stream) const;
  void receive(const void* from, size_t bytes, cudaStream_t stream) const;
  void wait() const;

 private:
  size_t size_;
  Owned<cudaEvent_t> copied_;
  Owned<std::byte*> memory_;
};

}  // namespace trainback::cuda
