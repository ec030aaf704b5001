// A probe that summarizes chosen tensors at each step, and tests conditions on them.
#pragma once

#include <set>

#include "base/error.h"
#include "replay/probes/condition.h"

namespace trainback {

class WatchProbe : public Probe {
 public:
  explicit WatchProbe(const ProbeRequest& request);  // Throws for a condition that does not parse.

  bool active() const { return !patterns_.empty() || !conditions_.empty(); }
  bool wants_state() const;

  // For each step: begin(), see() any number of times, and end().
  void begin(const State& state);
  bool wants(Phase phase) const override;
  void see(const SeenOperation& operation) override;
  void end(int64_t step, const JournalEntry& entry, ProbeResults& results);

  std::vector<std::string> matched_names() const;
  // Reports the patterns that never matched a name, and the conditions that were never tested.
  void report_unmatched(const Notify& notify) const;

 private:
  bool is_wanted(const std::string& name);
  std::string names_like(const std::string& wrong) const;

  std::vector<std::string> shown_;
  std::vector<std::string> patterns_;  // With those of the conditions.
  std::vector<Condition> conditions_;
  bool wants_tensors_ = false;
  bool wants_norm_ = false;
  bool may_be_script_ = true;          // Until a state shows that it is not a Python script's.
  std::map<std::string, bool> known_;  // Every name so far, and whether it is wanted.

  std::set<std::string> of_state_;
  std::map<std::string, std::map<int64_t, TensorSummary>> parts_;  // By name and first row.
  std::optional<double> gradient_norm_;
};

}  // namespace trainback
