#include "replay/examiner.h"

#include <algorithm>

#include "snapshot/digest.h"

namespace trainback {

void Examiner::at_state(int64_t step, const State& state) {
  if (inquiry_.digests) findings_.digests[step] = digest_of(state);
  if (watcher_.wants_state()) watcher_.begin(state);
}

StepOptions Examiner::before_step(int64_t step) {
  probes_.clear();
  if (watcher_.wants(Phase::kGradients)) probes_.push_back(&watcher_);
  if (inquiry_.explain_from && step >= *inquiry_.explain_from) probes_.push_back(&tripwire_);
  if (inquiry_.find_outliers) probes_.push_back(&outliers_);
  StepOptions options{.probe = probes_.empty() ? nullptr : static_cast<Probe*>(this),
                      .keep_batch = inquiry_.keep_batches};
  if (inquiry_.rows.contains(step)) options.rows = inquiry_.rows.at(step);
  return options;
}

bool Examiner::wants(Phase phase) const {
  return std::ranges::any_of(probes_, [phase](const Probe* probe) { return probe->wants(phase); });
}

void Examiner::see(const SeenOperation& operation) {
  for (Probe* probe : probes_) {
    if (probe->wants(operation.phase)) probe->see(operation);
  }
}

void Examiner::after_step(int64_t step, const StepReport& report, const Client& client) {
  has_stepped_ = true;
  if (watcher_.active()) watcher_.end(step, report.entry, findings_);
  if (tripwire_.found()) tripwire_.end(step, client.last_batch());
  if (inquiry_.find_outliers) outliers_.end(step, [&] { return client.last_batch(); });
  if (inquiry_.keep_batches || inquiry_.list_batches || report.failure || stopped()) {
    findings_.batches[step] = client.last_batch();
  }
}

Findings Examiner::finish(const Notify& notify) {
  if (has_stepped_ && !stopped()) watcher_.report_unmatched(notify);
  findings_.explanation = tripwire_.found();
  findings_.outliers = outliers_.found();
  return std::move(findings_);
}

}  // namespace trainback
