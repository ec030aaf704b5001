#include "replay/probes/probe_set.h"

#include <algorithm>

#include "snapshot/state/digest.h"

namespace trainback {

void ProbeSet::at_state(int64_t step, const State& state) {
  if (request_.digests) results_.digests[step] = digest_of(state);
  if (watcher_.wants_state()) watcher_.begin(state);
}

StepOptions ProbeSet::before_step(int64_t step) {
  active_.clear();
  if (watcher_.wants(Phase::kGradients)) active_.push_back(&watcher_);
  if (request_.explain_from && step >= *request_.explain_from) active_.push_back(&non_finite_);
  if (request_.find_outliers) active_.push_back(&outliers_);
  StepOptions options{.probe = active_.empty() ? nullptr : static_cast<Probe*>(this),
                      .keep_batch = request_.keep_batches};
  if (request_.rows.contains(step)) options.rows = request_.rows.at(step);
  return options;
}

bool ProbeSet::wants(Phase phase) const {
  return std::ranges::any_of(active_, [phase](const Probe* probe) { return probe->wants(phase); });
}

void ProbeSet::see(const SeenOperation& operation) {
  for (Probe* probe : active_) {
    if (probe->wants(operation.phase)) probe->see(operation);
  }
}

void ProbeSet::after_step(int64_t step, const StepReport& report, const Client& client) {
  has_stepped_ = true;
  has_non_finite_loss_ = report.failure && report.failure->kind == FailureKind::kNonFinite;
  if (watcher_.active()) watcher_.end(step, report.entry, results_);
  non_finite_.end(step, non_finite_.found() ? client.last_batch() : std::vector<RecordOrigin>());
  if (request_.find_outliers) outliers_.end(step, [&] { return client.last_batch(); });
  if (request_.keep_batches || request_.list_batches || report.failure || stopped()) {
    results_.batches[step] = client.last_batch();
  }
}

ProbeResults ProbeSet::finish(const Notify& notify) {
  const bool looks_inside = has_non_finite_loss_ || watcher_.wants(Phase::kForward);
  if (has_compiled_code_ && looks_inside && !request_.uncompiled) {
    results_.seen_beside_compiled_code = watcher_.matched_names();
  } else if (has_stepped_) {
    watcher_.report_unmatched(notify);
  }
  results_.explanation = non_finite_.found();
  results_.outliers = outliers_.found();
  return std::move(results_);
}

}  // namespace trainback
