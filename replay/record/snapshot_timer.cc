#include "replay/record/snapshot_timer.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace trainback {
namespace {

constexpr size_t kCostsKept = 5;
constexpr size_t kCostsTrusted = 3;  // With fewer samples, the median may be one outlier.

// Snapshots aim at a small share of the time. Past the usual ceiling they may take a larger one.
constexpr double kUsualShare = 0.01;
constexpr double kLargestShare = 0.1;
constexpr double kShortestSeconds = 1;
constexpr double kLongestUntrustedSeconds = 10;
constexpr double kLongestUsualSeconds = 60;
constexpr double kLongestSeconds = 600;

}  // namespace

void SnapshotTimer::note_cost(double seconds) {
  const std::scoped_lock lock(mutex_);
  costs_.push_back(seconds);
  if (costs_.size() > kCostsKept) costs_.pop_front();
  std::vector<double> sorted(costs_.begin(), costs_.end());
  std::ranges::sort(sorted);
  usual_cost_ = sorted[(sorted.size() - 1) / 2];
}

double SnapshotTimer::interval() const {
  if (cadence_.seconds > 0) return cadence_.seconds;
  if (cadence_.every > 0) return INFINITY;
  const std::scoped_lock lock(mutex_);
  const double ceiling =
      costs_.size() < kCostsTrusted
          ? kLongestUntrustedSeconds
          : std::clamp(usual_cost_ / kLargestShare, kLongestUsualSeconds, kLongestSeconds);
  return std::clamp(usual_cost_ / kUsualShare, kShortestSeconds, ceiling);
}

}  // namespace trainback
