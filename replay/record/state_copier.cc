#include "replay/record/state_copier.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/parallel.h"
#include "base/spare_memory.h"

namespace trainback {
namespace {

constexpr size_t kCacheLine = 64;
// From about this size memcpy writes past the cache, which is faster.
constexpr size_t kSliceBytes = size_t{32} << 20;
constexpr size_t kSmallestGivenBack = size_t{16} << 20;
constexpr size_t kSmallestAfterTrim = size_t{256} << 20;

size_t room_for(Bytes bytes) { return (bytes.size() + kCacheLine - 1) / kCacheLine * kCacheLine; }

}  // namespace

uint64_t lent_bytes(const State& state) {
  uint64_t bytes = 0;
  for (const auto& [path, entry] : state.entries())
    bytes += entry.owner ? 0 : room_for(entry.bytes);
  return bytes;
}

bool StateCopier::make_room_for(const State& state) try {
  const size_t needed = lent_bytes(state);
  if (!has_room_for_copy(needed)) {
    release();
    return false;
  }
  reserve(needed);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void StateCopier::reserve(size_t bytes) {
  if (bytes <= capacity_) return;
  release();
#ifdef __GLIBC__
  // Freed tensors leave holes in the heap, whose pages would count beside those of the copy.
  if (bytes >= kSmallestAfterTrim) ::malloc_trim(0);
#endif
  // What is never touched costs nothing, and a state that grows a little keeps its pages.
  memory_ = allocate_untouched<std::byte>(bytes + bytes / 8);
  capacity_ = bytes + bytes / 8;
}

void StateCopier::release() {
  memory_.reset();
  capacity_ = 0;
}

void StateCopier::rest() {
  if (capacity_ < kSmallestGivenBack) return;
  const size_t whole_pages = capacity_ - capacity_ % static_cast<size_t>(::getpagesize());
  if (limits_address_space() || ::madvise(memory_.get(), whole_pages, MADV_FREE) != 0) release();
}

State StateCopier::detach(const State& state) {
  const size_t needed = lent_bytes(state);
  reserve(needed);

  State detached;
  std::vector<std::pair<Bytes, std::byte*>> slices;
  std::byte* next = memory_.get();
  for (auto [path, entry] : state.entries()) {
    if (!entry.owner && !entry.remote) {
      const Bytes lent = entry.bytes;
      for (size_t at = 0; at < lent.size(); at += kSliceBytes) {
        slices.emplace_back(lent.subspan(at, std::min(kSliceBytes, lent.size() - at)), next + at);
      }
      entry.bytes = {next, lent.size()};
      next += room_for(lent);
    }
    detached.add(path, std::move(entry));
  }
  run_in_parallel(slices.size(), threads_for(needed),
                  [&](size_t i, size_t) { copy_bytes(slices[i].first, slices[i].second); });
  return detached;
}

}  // namespace trainback
