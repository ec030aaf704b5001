// Places buffers in one block of memory, sharing it between those that are never alive together.
#pragma once

#include <cstdint>
#include <vector>

namespace trainback {

class MemoryPlan {
 public:
  static constexpr int64_t kAlignment = 16;  // Floats in a cache line.

  // Returns the offset of a buffer that is alive from time `first` through time `last`.
  int64_t place(int64_t floats, int64_t first, int64_t last);

  int64_t total() const { return total_; }

 private:
  struct Placed {
    int64_t begin;
    int64_t end;
    int64_t first;
    int64_t last;
  };

  std::vector<Placed> placed_;  // By offset.
  int64_t total_ = 0;
};

}  // namespace trainback
