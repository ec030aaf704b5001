// When to take a snapshot, and which old ones to let go.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace trainback {

struct Cadence {
  // With a count, each multiple of it is saved and kept. With 0, snapshots follow measured time
  // and thin out as they age.
  int64_t every = 0;

  // `cost` is what the last snapshot took from training, in seconds.
  bool due(int64_t step, double seconds_since_last, double cost) const;

  // Of these ascending steps, the ones whose snapshots are no longer worth their space.
  std::vector<int64_t> expendable(std::span<const int64_t> steps) const;
};

}  // namespace trainback
