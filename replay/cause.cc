#include "replay/cause.h"

#include <algorithm>
#include <cmath>

namespace trainback {
namespace {

constexpr int64_t kLongestRunUp = 256;
constexpr int64_t kUsualLosses = 32;
constexpr double kTimesTheUsual = 3;
// A run that overflows whatever its data is may get a little further without some rows.
constexpr int64_t kStepsBeyond = 8;
constexpr size_t kSuspectsTriedAlone = 3;

// The first step from which the loss stays far above what it was, or else the failing step.
int64_t start_of_run_up(const Recording& recording, int64_t failing) {
  std::vector<std::pair<int64_t, double>> losses;
  for (const auto& [step, entry] :
       recording.journal(failing - kLongestRunUp - kUsualLosses, failing).steps) {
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

bool passes_without(const std::vector<Outlier>& suspects, int64_t failing, const Rerunner& rerun) {
  Inquiry inquiry{.list_batches = true};
  for (const Outlier& suspect : suspects) {
    const auto [rows, added] = inquiry.rows.try_emplace(suspect.step);
    for (size_t row = 0; added && row < suspect.batch_rows; ++row) rows->second.push_back(row);
    std::erase(rows->second, suspect.row);
  }
  const Outcome outcome = rerun({.from = inquiry.rows.begin()->first,
                                 .to = failing + 1 + kStepsBeyond,
                                 .verify = false,
                                 .may_end_early = true,
                                 .inquiry = inquiry})
                              .outcome;
  if (!outcome.failure) return outcome.step > failing;
  bool is_another =
      outcome.failure->kind != FailureKind::kNonFinite || outcome.failure->records.size() == 1;
  // In a small dataset, the suspect soon has its next turn.
  const auto& batches = outcome.findings.batches;
  for (auto later = batches.upper_bound(failing); later != batches.end(); ++later) {
    for (const Outlier& suspect : suspects) {
      is_another = is_another || std::ranges::count(later->second, suspect.record) > 0;
    }
  }
  return outcome.failure->step > failing && is_another;
}

std::vector<Outlier> convict(const std::vector<Outlier>& suspects, int64_t failing,
                             const Rerunner& rerun) {
  for (size_t i = 0; i < std::min(kSuspectsTriedAlone, suspects.size()); ++i) {
    if (passes_without({suspects[i]}, failing, rerun)) return {suspects[i]};
  }
  return suspects.size() > 1 && passes_without(suspects, failing, rerun) ? suspects
                                                                         : std::vector<Outlier>{};
}

// The rows in which the first bad values appeared, if they are few.
std::vector<Outlier> rows_that_went_first(const Findings& findings) {
  const auto& explanation = findings.explanation;
  if (!explanation || !findings.batches.contains(explanation->step)) return {};
  const size_t rows = findings.batches.at(explanation->step).size();
  if (rows < 2 || explanation->records.size() > std::max<size_t>(rows / 8, 1)) return {};
  std::vector<Outlier> suspects;
  for (size_t i = 0; i < explanation->records.size(); ++i) {
    suspects.push_back({explanation->step, explanation->rows[i], rows, explanation->records[i]});
  }
  return suspects;
}

}  // namespace

int64_t state_before_run_up(const Recording& recording) {
  // A loss shows what the update before it did.
  return start_of_run_up(recording, recording.failure().value().failure.step) - 1;
}

Cause trace_cause(const Recording& recording, const Rerunner& rerun) {
  Cause cause{recording.failure().value()};
  const int64_t failing = cause.failure.failure.step;
  cause.outcome = rerun({}).outcome;
  std::optional<Failure>& failure = cause.outcome.failure;
  if (!failure || cause.outcome.divergence || cause.outcome.reproduced == Reproduced::kNo ||
      failure->kind != FailureKind::kNonFinite || cause.failure.onset) {
    return cause;
  }
  const auto& explanation = cause.outcome.findings.explanation;
  int64_t onset = explanation ? explanation->step : failing;
  if (!explanation || explanation->phase != Phase::kInput) {
    const int64_t calm = state_before_run_up(recording);
    const int64_t earliest = std::max(calm, recording.first());
    std::vector<Outlier> suspects =
        rerun({.from = recording.saved_before(earliest), .inquiry = {.find_outliers = true}})
            .outcome.findings.outliers;
    if (suspects.empty() && calm == failing - 1) {
      suspects = rows_that_went_first(cause.outcome.findings);
    }
    const std::vector<Outlier> guilty = convict(suspects, failing, rerun);
    if (guilty.empty()) onset = std::min(onset, earliest);
    failure->records.clear();
    for (const Outlier& outlier : guilty) {
      onset = std::min(onset, outlier.step);
      if (std::ranges::count(failure->records, outlier.record) == 0) {
        failure->records.push_back(outlier.record);
      }
    }
  }
  cause.failure.failure = *failure;
  cause.failure.onset = cause.outcome.onset = onset;
  return cause;
}

}  // namespace trainback
