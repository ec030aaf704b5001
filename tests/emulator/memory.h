// Device memory or pinned memory. Each allocation starts out as NaNs, and ends at a page that
// nothing may touch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace trainback::emulator {

class Memory {
 public:
  static constexpr int kPoison = 0xFF;

  void* allocate(size_t bytes);
  bool release(void* memory);  // False if it is not one of these, or was written past its end.

  bool holds(const void* start, size_t bytes) const;
  size_t used() const { return used_; }
  size_t count() const { return allocations_.size(); }

  // While it is closed, touching it is a segmentation fault.
  void set_open(bool open) const;

 private:
  struct Allocation {
    size_t bytes;
    char* pages;
    size_t page_bytes;
  };

  std::map<uintptr_t, Allocation> allocations_;
  size_t used_ = 0;
};

// Whether a kernel's parameter is an address in the host's memory.
bool is_mapped(uintptr_t word);

}  // namespace trainback::emulator
