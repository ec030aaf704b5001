#include "replay/verify/loss_spike.h"

#include <algorithm>
#include <cmath>

namespace trainback {
namespace {

constexpr int64_t kLongestSpike = 256;
constexpr int64_t kUsualLosses = 32;
constexpr double kTimesTheUsual = 3;

// The first step from which the loss stays far above what it was, or else the failing step.
int64_t start_of_loss_spike(const Recording& recording, int64_t failing) {
  std::vector<std::pair<int64_t, double>> losses;
  for (const auto& [step, entry] :
       recording.journal(failing - kLongestSpike - kUsualLosses, failing).steps) {
    if (entry.loss && std::isfinite(*entry.loss)) losses.emplace_back(step, std::abs(*entry.loss));
  }
  int64_t start = failing;
  double lowest_since = INFINITY;
  for (int64_t at = std::ssize(losses) - 1; at > 0; --at) {
    lowest_since = std::min(lowest_since, losses[at].second);
    std::vector<double> before;
    for (int64_t i = std::max<int64_t>(at - kUsualLosses, 0); i < at; ++i) {
      before.push_back(losses[i].second);
    }
    std::ranges::sort(before);
    if (lowest_since > kTimesTheUsual * before[(before.size() - 1) / 2]) start = losses[at].first;
  }
  return start;
}

}  // namespace

int64_t state_before_loss_spike(const Recording& recording) {
  // A loss shows what the update before it did.
  return start_of_loss_spike(recording, recording.failure().value().failure.step) - 1;
}

}  // namespace trainback
