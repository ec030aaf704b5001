#include "debug/search/cause.h"

#include <algorithm>

#include "replay/verify/loss_spike.h"

namespace trainback::debug {
namespace {

// A run that overflows whatever its data is may get a little further without some rows.
constexpr int64_t kStepsBeyond = 8;
constexpr size_t kSuspectsTriedAlone = 3;

bool passes_without(const std::vector<Outlier>& suspects, int64_t failing,
                    const ReplayFunction& replay) {
  ProbeRequest probes{.list_batches = true};
  for (const Outlier& suspect : suspects) {
    const auto [rows, added] = probes.rows.try_emplace(suspect.step);
    for (size_t row = 0; added && row < suspect.batch_rows; ++row) rows->second.push_back(row);
    std::erase(rows->second, suspect.row);
  }
  const Outcome outcome = replay({.from = probes.rows.begin()->first,
                                  .to = failing + 1 + kStepsBeyond,
                                  .verify = false,
                                  .may_end_early = true,
                                  .probes = probes})
                              .outcome;
  if (!outcome.failure) return outcome.step > failing;
  bool is_another =
      outcome.failure->kind != FailureKind::kNonFinite || outcome.failure->records.size() == 1;
  // In a small dataset the suspect soon comes up again, and may then cause a later failure.
  const auto& batches = outcome.probe_results.batches;
  for (auto later = batches.upper_bound(failing); later != batches.end(); ++later) {
    for (const Outlier& suspect : suspects) {
      is_another = is_another || std::ranges::count(later->second, suspect.record) > 0;
    }
  }
  return outcome.failure->step > failing && is_another;
}

std::vector<Outlier> confirm_suspects(const std::vector<Outlier>& suspects, int64_t failing,
                                      const ReplayFunction& replay) {
  for (size_t i = 0; i < std::min(kSuspectsTriedAlone, suspects.size()); ++i) {
    if (passes_without({suspects[i]}, failing, replay)) return {suspects[i]};
  }
  return suspects.size() > 1 && passes_without(suspects, failing, replay) ? suspects
                                                                          : std::vector<Outlier>{};
}

// The rows in which the first non-finite values appeared, if there are only a few.
std::vector<Outlier> rows_that_went_first(const ProbeResults& probe_results) {
  const auto& explanation = probe_results.explanation;
  if (!explanation || !probe_results.batches.contains(explanation->step)) return {};
  const size_t rows = probe_results.batches.at(explanation->step).size();
  if (rows < 2 || explanation->records.size() > std::max<size_t>(rows / 8, 1)) return {};
  std::vector<Outlier> suspects;
  for (size_t i = 0; i < explanation->records.size(); ++i) {
    suspects.push_back({explanation->step, explanation->rows[i], rows, explanation->records[i]});
  }
  return suspects;
}

}  // namespace

TracedFailure trace_cause(const Recording& recording, const ReplayFunction& replay) {
  TracedFailure cause{recording.failure().value()};
  const int64_t failing = cause.failure.failure.step;
  cause.outcome = replay({}).outcome;
  std::optional<Failure>& failure = cause.outcome.failure;
  if (!failure || cause.outcome.divergence || cause.outcome.reproduced == Reproduced::kNo ||
      failure->kind != FailureKind::kNonFinite || cause.failure.onset) {
    return cause;
  }
  const auto& explanation = cause.outcome.probe_results.explanation;
  int64_t onset = explanation ? explanation->step : failing;
  if (!explanation || explanation->phase != Phase::kInput) {
    const int64_t calm = state_before_loss_spike(recording);
    const int64_t earliest = std::max(calm, recording.first());
    std::vector<Outlier> suspects =
        replay({.from = recording.saved_before(earliest), .probes = {.find_outliers = true}})
            .outcome.probe_results.outliers;
    if (suspects.empty() && calm == failing - 1) {
      suspects = rows_that_went_first(cause.outcome.probe_results);
    }
    const std::vector<Outlier> guilty = confirm_suspects(suspects, failing, replay);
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

}  // namespace trainback::debug
