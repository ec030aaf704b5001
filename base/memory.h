// Large allocations, whose size often comes from a file.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace trainback {

// Throws, naming `what`, if this machine does not have that much memory at all.
void require_memory(uint64_t bytes, std::string_view what);

struct FreeMemory {
  void operator()(void* memory) const { std::free(memory); }
};

template <class T>
using Allocation = std::unique_ptr<T, FreeMemory>;

void* allocate_untouched_bytes(size_t bytes);

// Aligned to a cache line and not initialized, so that a page costs nothing until it is written.
template <class T>
Allocation<T> allocate_untouched(size_t count) {
  return Allocation<T>(static_cast<T*>(allocate_untouched_bytes(count * sizeof(T))));
}

}  // namespace trainback
