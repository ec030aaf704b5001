#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace trainback {

void require_memory(uint64_t bytes, std::string_view what) {
  const auto installed = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  if (bytes > installed) {
    throw Error("{} needs {} MiB of memory, and this machine has {} MiB", what, bytes >> 20,
                installed >> 20);
  }
}

void* allocate_untouched_bytes(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  void* memory = nullptr;
  if (::posix_memalign(&memory, alignment, std::max(bytes, kCacheLine)) != 0)
    throw std::bad_alloc();
  if (alignment == kHugePage) ::madvise(memory, bytes, MADV_HUGEPAGE);  // Only a hint.
  return memory;
}

}  // namespace trainback
