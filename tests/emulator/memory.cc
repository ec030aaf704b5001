#include "tests/emulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

extern "C" {
__attribute__((weak)) void __asan_poison_memory_region(const volatile void*, size_t);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void*, size_t);
}

namespace trainback::emulator {
namespace {

constexpr size_t kAlignment = 256;  // As cudaMalloc has.

size_t page_size() { return ::sysconf(_SC_PAGESIZE); }
size_t round_to(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

void* Memory::allocate(size_t bytes) {
  const size_t page_bytes = round_to(bytes, page_size());
  void* mapped =
      ::mmap(nullptr, page_bytes + 2 * page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char* pages = static_cast<char*>(mapped) + page_size();
  ::mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  std::memset(pages, kPoison, page_bytes);
  char* start = pages + page_bytes - round_to(bytes, kAlignment);
  if (__asan_poison_memory_region != nullptr) {
    __asan_poison_memory_region(pages, start - pages);
    __asan_poison_memory_region(start + bytes, round_to(bytes, kAlignment) - bytes);
  }
  allocations_[reinterpret_cast<uintptr_t>(start)] = {bytes, pages, page_bytes};
  used_ += bytes;
  return start;
}

bool Memory::release(void* memory) {
  const auto found = allocations_.find(reinterpret_cast<uintptr_t>(memory));
  if (found == allocations_.end()) return false;
  const auto [bytes, pages, page_bytes] = found->second;
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(pages, page_bytes);
  ::mprotect(pages, page_bytes, PROT_READ);
  const auto untouched = [](char byte) { return byte == static_cast<char>(kPoison); };
  char* start = static_cast<char*>(memory);
  const bool kept_within = std::all_of(pages, start, untouched) &&
                           std::all_of(start + bytes, pages + page_bytes, untouched);
  ::munmap(pages - page_size(), page_bytes + 2 * page_size());
  used_ -= bytes;
  allocations_.erase(found);
  return kept_within;
}

bool Memory::holds(const void* start, size_t bytes) const {
  const auto address = reinterpret_cast<uintptr_t>(start);
  auto found = allocations_.upper_bound(address);
  if (found == allocations_.begin()) return false;
  --found;
  return address + bytes <= found->first + found->second.bytes;
}

void Memory::set_open(bool open) const {
  for (const auto& [start, allocation] : allocations_)
    ::mprotect(allocation.pages, allocation.page_bytes, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

bool is_mapped(uintptr_t word) {
  // Heaps, stacks and programs lie above this. Sizes, and ASan's shadow, lie below.
  constexpr uintptr_t kLowest = uintptr_t{1} << 45;
  unsigned char resident = 0;
  return word >= kLowest &&
         ::mincore(reinterpret_cast<void*>(word / page_size() * page_size()), 1, &resident) == 0;
}

}  // namespace trainback::emulator
