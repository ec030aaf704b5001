// Decides when the clock calls for a snapshot.
#pragma once

#include <deque>
#include <mutex>

#include "replay/client/cadence.h"

namespace trainback {

// One thread may note costs while another asks for the interval.
class SnapshotTimer {
 public:
  explicit SnapshotTimer(const Cadence& cadence) : cadence_(cadence) {}

  void note_cost(double seconds);  // What one snapshot took from training.

  // In seconds from one snapshot to the next. Infinite if only the step count calls for them.
  double interval() const;

 private:
  Cadence cadence_;
  mutable std::mutex mutex_;
  std::deque<double> costs_;
  double usual_cost_ = 0;
};

}  // namespace trainback
