// Carries out an Inquiry beside a replay: it says what each step is to show, and gathers that.
#pragma once

#include "replay/client.h"
#include "replay/outlier_finder.h"
#include "replay/tripwire.h"
#include "replay/watcher.h"

namespace trainback {

class Examiner : private Probe {
 public:
  explicit Examiner(Inquiry asked) : inquiry_(std::move(asked)), watcher_(inquiry_) {}

  // Whether at_state() has a use for this state.
  bool wants_state() const { return inquiry_.digests || watcher_.wants_state(); }
  void at_state(int64_t step, const State& state);

  StepOptions before_step(int64_t step);
  void after_step(int64_t step, const StepReport& report, const Client& client);

  bool stopped() const { return findings_.stop.has_value(); }
  const Findings& so_far() const { return findings_; }
  Findings finish(const Notify& notify);

 private:
  bool wants(Phase phase) const override;
  void see(const SeenOperation& operation) override;

  Inquiry inquiry_;
  Watcher watcher_;
  Tripwire tripwire_;
  OutlierFinder outliers_;
  std::vector<Probe*> probes_;  // Those of the step under way.
  bool has_stepped_ = false;
  Findings findings_;
};

}  // namespace trainback
