// A condition on a step, for `replay --break`: "loss > 5", "norm(gradient/*) >= 1e3".
#pragma once

#include <optional>
#include <string>

#include "replay/probes/probe_request.h"
#include "snapshot/state/journal_entry.h"

namespace trainback {

// A pattern with *, ? or [ has to match the whole name. Any other may be a part of it. Dots and
// slashes count as the same.
bool name_matches(const std::string& pattern, const std::string& name);

class Condition {
 public:
  explicit Condition(std::string text);  // Throws Error.

  const std::string& text() const { return text_; }
  // The tensors to watch in order to test the condition.
  std::optional<std::string> pattern() const;

  // Whether the subject may be a script's variable, since no step has had a metric of that name.
  bool may_name_variable() const;
  // Whether the subject is this entry's path, or its last parts.
  bool names_variable(const std::string& path) const;

  // The condition holds if it holds for any matching tensor. A NaN counts as above every number.
  std::optional<Break> test(const WatchedStep& step, const Metrics& metrics);

  bool has_seen_its_subject() const { return seen_; }

 private:
  bool holds_for(double value) const;

  std::string text_;
  std::string statistic_;  // Empty for a number that the step reports.
  std::string subject_;
  std::string relation_;
  double limit_ = 0;
  bool seen_ = false;
  bool is_metric_ = false;
};

}  // namespace trainback
