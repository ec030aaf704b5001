#include "replay/cadence.h"

#include <algorithm>

namespace trainback {
namespace {

constexpr double kShortestInterval = 1.0;
constexpr double kShareOfTime = 0.01;

// A gap between snapshots may grow to this fraction of its age, so their number is logarithmic.
constexpr int64_t kAgePerGap = 2;

}  // namespace

bool Cadence::due(int64_t step, double seconds_since_last, double cost) const {
  if (every > 0) return step % every == 0;
  return seconds_since_last >= std::max(kShortestInterval, cost / kShareOfTime);
}

std::vector<int64_t> Cadence::expendable(std::span<const int64_t> steps) const {
  std::vector<int64_t> result;
  if (every > 0 || steps.empty()) return result;
  int64_t kept = steps.front();
  for (size_t i = 1; i + 1 < steps.size(); ++i) {
    if (steps[i + 1] - kept <= (steps.back() - steps[i + 1]) / kAgePerGap) {
      result.push_back(steps[i]);
    } else {
      kept = steps[i];
    }
  }
  return result;
}

}  // namespace trainback
