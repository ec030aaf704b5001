#include "debug/search/cause.h"

#include <algorithm>
#include <set>

#include "debug/search/rows.h"
#include "replay/verify/loss_spike.h"
#include "snapshot/run/rank_failures.h"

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

// The rows of `step` that bring about the failure of that step or of a later one.
std::vector<Outlier> guilty_rows(int64_t step, const std::vector<RecordOrigin>& batch,
                                 const Failure& wanted, const ReplayFunction& replay) {
  const bool is_non_finite = wanted.kind == FailureKind::kNonFinite;
  const auto fails = [&](const Rows& rows) {
    const Outcome tried = replay({.from = step,
                                  .to = wanted.step + 1,
                                  .verify = false,
                                  .probes = {.rows = {{step, rows}}}})
                              .outcome;
    if (tried.status == Status::kInterrupted) throw Error("the search was interrupted");
    // Fewer rows weigh more, so an overflow may come sooner and elsewhere.
    return is_non_finite ? tried.failure && tried.failure->kind == wanted.kind
                         : fails_alike(tried, wanted);
  };
  const Rows found =
      without_fillers(fewest_rows_of_one_half(batch.size(), fails), batch.size(), fails);
  if (found.empty()) return {};
  std::vector<Outlier> suspects;
  Rows others;
  for (size_t row = 0; row < batch.size(); ++row) {
    if (std::ranges::count(found, row) == 0) {
      others.push_back(row);
    } else {
      suspects.push_back({step, row, batch.size(), batch[row]});
    }
  }
  const bool is_cleared =
      is_non_finite ? passes_without(suspects, wanted.step, replay) : !fails(others);
  return is_cleared ? suspects : std::vector<Outlier>{};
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
    ProbeResults seen = replay({.from = recording.saved_before(earliest),
                                .probes = {.find_outliers = true, .list_batches = true}})
                            .outcome.probe_results;
    std::vector<Outlier> suspects = std::move(seen.outliers);
    if (suspects.empty() && calm == failing - 1) {
      suspects = rows_that_went_first(cause.outcome.probe_results);
    }
    cause.outcome.probe_results.batches.merge(seen.batches);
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

void blame_by_subsets(Outcome& outcome, const ReplayFunction& replay, const Notify& notify) {
  if (!outcome.failure || outcome.divergence || outcome.reproduced == Reproduced::kNo) return;
  Failure& failure = *outcome.failure;
  const auto& batches = outcome.probe_results.batches;
  if (failure.records.size() == 1) return;
  // A batch that spoils the weights may leave its own loss finite, or make it the first to rise.
  const int64_t onset = outcome.onset.value_or(failure.step);
  std::set<int64_t, std::greater<>> steps{failure.step, std::min(onset + 1, failure.step), onset};
  if (const auto& explanation = outcome.probe_results.explanation) steps.insert(explanation->step);
  // Of several processes, only the one that failed can be given some rows, and only in that step.
  if (rank_of(failure)) steps = {failure.step};
  for (const int64_t step : steps) {
    if (!batches.contains(step) || batches.at(step).size() < 2) continue;
    notify(fmt::format("replaying with parts of the batch of step {}, to find a record to blame",
                       step));
    std::vector<Outlier> guilty;
    try {
      guilty = guilty_rows(step, batches.at(step), failure, replay);
    } catch (const Error& error) {
      notify(fmt::format("no record is singled out: {}", error.what()));
      return;
    }
    if (guilty.empty()) continue;
    failure.records.clear();
    for (const Outlier& row : guilty) failure.records.push_back(row.record);
    if (outcome.onset) outcome.onset = step;
    return;
  }
}

}  // namespace trainback::debug
