#include "replay/record/state_copier.h"

#include <algorithm>

#include "base/parallel.h"

namespace trainback {
namespace {

constexpr size_t kCacheLine = 64;
// From about this size memcpy writes past the cache, which is faster.
constexpr size_t kSliceBytes = size_t{32} << 20;

size_t room_for(Bytes bytes) { return (bytes.size() + kCacheLine - 1) / kCacheLine * kCacheLine; }

}  // namespace

State StateCopier::detach(const State& state) {
  size_t needed = 0;
  for (const auto& [path, entry] : state.entries())
    needed += entry.owner ? 0 : room_for(entry.bytes);
  if (needed > capacity_) {
    memory_.reset();
    capacity_ = 0;
    // What is never touched costs nothing, and a state that grows a little keeps its pages.
    memory_ = allocate_untouched<std::byte>(needed + needed / 8);
    capacity_ = needed + needed / 8;
  }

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
