#include "engine/graph/memory_plan.h"

#include <algorithm>

#include "engine/kernels/compute.h"

namespace trainback {

int64_t MemoryPlan::place(int64_t floats, int64_t first, int64_t last) {
  const int64_t size = round_up(floats, kAlignment);
  int64_t begin = 0;
  for (const Placed& other : placed_) {
    if (other.last < first || other.first > last) continue;
    if (begin + size <= other.begin) break;
    begin = std::max(begin, other.end);
  }
  placed_.insert(std::ranges::upper_bound(placed_, begin, {}, &Placed::begin),
                 {begin, begin + size, first, last});
  total_ = std::max(total_, begin + size);
  require_memory(total_ * sizeof(float), "the model");
  return begin;
}

}  // namespace trainback
