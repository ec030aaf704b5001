// The probes that a ProbeRequest needs. Tells the client what to show in each step, and collects
// the results.
#pragma once

#include "replay/client/client.h"
#include "replay/probes/non_finite_probe.h"
#include "replay/probes/outlier_probe.h"
#include "replay/probes/watch_probe.h"

namespace trainback {

class ProbeSet : private Probe {
 public:
  explicit ProbeSet(ProbeRequest asked) : request_(std::move(asked)), watcher_(request_) {}

  // Whether at_state() has a use for this state.
  bool wants_state() const { return request_.digests || watcher_.wants_state(); }
  void at_state(int64_t step, const State& state);

  StepOptions before_step(int64_t step);
  void after_step(int64_t step, const StepReport& report, const Client& client);

  void add_printed(Printed printed) { results_.printed.push_back(std::move(printed)); }

  void take_cause(int64_t step, const SeenOperation& cause) { non_finite_.take_cause(step, cause); }

  // The client has run code that it cannot show.
  void note_compiled_code() { has_compiled_code_ = true; }

  bool stopped() const { return results_.stop.has_value(); }
  const ProbeResults& results() const { return results_; }
  ProbeResults finish(const Notify& notify);

 private:
  bool wants(Phase phase) const override;
  void see(const SeenOperation& operation) override;

  ProbeRequest request_;
  WatchProbe watcher_;
  NonFiniteProbe non_finite_;
  OutlierProbe outliers_;
  std::vector<Probe*> active_;  // Those of the step under way.
  bool has_stepped_ = false;
  bool has_compiled_code_ = false;
  bool has_non_finite_loss_ = false;
  ProbeResults results_;
};

}  // namespace trainback
