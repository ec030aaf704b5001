#include "replay/probes/watch_probe.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "snapshot/state/slices.h"

namespace trainback {
namespace {

constexpr size_t kNamesListed = 40;

bool any_matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return name_matches(pattern, name); });
}

bool is_scalar(const std::string& pattern) { return pattern == kGradientNorm || pattern == "loss"; }

// How many of the runs of three letters in `wrong` the name has.
int likeness(const std::string& wrong, const std::string& name) {
  constexpr size_t kRun = 3;
  int count = 0;
  for (size_t at = 0; at + kRun <= wrong.size(); ++at) {
    count += name.find(wrong.substr(at, kRun)) != name.npos ? 1 : 0;
  }
  return count;
}

}  // namespace

WatchProbe::WatchProbe(const ProbeRequest& request)
    : shown_(request.watch), patterns_(request.watch) {
  for (const std::string& text : request.break_when) {
    if (auto pattern = conditions_.emplace_back(text).pattern()) patterns_.push_back(*pattern);
  }
  wants_tensors_ = !std::ranges::all_of(patterns_, is_scalar);
  wants_norm_ = std::ranges::count(patterns_, kGradientNorm) > 0;
}

bool WatchProbe::wants_state() const {
  return wants_tensors_ ||
         (may_be_script_ && std::ranges::any_of(conditions_, &Condition::may_name_variable));
}

bool WatchProbe::is_wanted(const std::string& name) {
  const auto [place, added] = known_.emplace(name, false);
  if (!added) return place->second;
  const auto is_subject = [&](const Condition& it) { return it.names_variable(name); };
  place->second = any_matches(patterns_, name) ||
                  (may_be_script_ && std::ranges::any_of(conditions_, is_subject));
  return place->second;
}

void WatchProbe::begin(const State& state) {
  may_be_script_ = state.entries().contains("@structure");
  for (const auto& [path, entry] : state.entries()) {
    if (!is_wanted(path)) continue;
    parts_[path][0] = summarize(path, in_memory(entry));
    of_state_.insert(path);
  }
}

bool WatchProbe::wants(Phase phase) const {
  return phase != Phase::kOptimizer &&
         (wants_tensors_ || (wants_norm_ && phase == Phase::kGradients));
}

// A gradient is seen again as its parts are added up, so the last sight of a tensor counts.
void WatchProbe::see(const SeenOperation& operation) {
  if (wants_norm_ && operation.phase == Phase::kGradients) {
    TensorSummary all;
    for (const SeenTensor& tensor : operation.outputs) all.add_rows(summarize("", tensor.values));
    gradient_norm_ = all.nonfinite > 0 ? INFINITY : all.norm();
  }
  if (!wants_tensors_) return;
  for (const auto* tensors : {&operation.inputs, &operation.outputs}) {
    for (const SeenTensor& tensor : *tensors) {
      if (!is_wanted(tensor.name) || of_state_.contains(tensor.name)) continue;
      parts_[tensor.name][tensor.first_row.value_or(0)] = summarize(tensor.name, tensor.values);
    }
  }
}

void WatchProbe::end(int64_t step, const JournalEntry& entry, ProbeResults& results) {
  WatchedStep watched{step, entry.loss, std::exchange(gradient_norm_, {})};
  for (const auto& [name, parts] : std::exchange(parts_, {})) {
    TensorSummary& whole = watched.tensors.emplace_back(parts.begin()->second);
    for (auto part = std::next(parts.begin()); part != parts.end(); ++part) {
      whole.add_rows(part->second);
    }
  }
  of_state_.clear();
  for (Condition& condition : conditions_) {
    std::optional<Break> met = condition.test(watched, entry.metrics);
    if (!results.stop) results.stop = std::move(met);
  }
  if (shown_.empty()) return;
  std::erase_if(watched.tensors,
                [&](const TensorSummary& tensor) { return !any_matches(shown_, tensor.name); });
  results.watched.push_back(std::move(watched));
}

// If there are too many, those that are most like the wrong name are listed, and then the shortest,
// which are a script's own variables.
std::string WatchProbe::names_like(const std::string& wrong) const {
  std::vector<std::string> names;
  for (const auto& [name, wanted] : known_) {
    const bool is_cursor = name.starts_with(may_be_script_ ? "(" : "data/");
    if (!is_cursor && name.find('@') == name.npos) names.push_back(name);
  }
  const bool cut = names.size() > kNamesListed;
  if (cut) {
    std::ranges::stable_sort(names, {}, &std::string::size);
    std::ranges::stable_sort(names.begin() + kNamesListed / 2, names.end(), std::greater(),
                             [&](const std::string& name) { return likeness(wrong, name); });
    names.resize(kNamesListed);
    std::ranges::sort(names);
  }
  return fmt::format("There are {}{}{}", fmt::join(names, ", "),
                     cut ? " and more, which --watch '*' lists" : "",
                     known_.contains("@record/route")
                         ? ". A variable is listed only once the loop has set it; --print shows any"
                         : "");
}

std::vector<std::string> WatchProbe::matched_names() const {
  std::vector<std::string> names;
  for (const auto& [name, wanted] : known_) {
    if (wanted) names.push_back(name);
  }
  return names;
}

void WatchProbe::report_unmatched(const Notify& notify) const {
  for (const std::string& pattern : patterns_) {
    if (is_scalar(pattern) || std::ranges::any_of(known_, [&](const auto& known) {
          return name_matches(pattern, known.first);
        })) {
      continue;
    }
    notify(fmt::format("no tensor matches \"{}\". {}", pattern, names_like(pattern)));
  }
  for (const Condition& condition : conditions_) {
    if (condition.has_seen_its_subject()) continue;
    const bool lists = may_be_script_ && condition.may_name_variable();
    notify(fmt::format("\"{}\" was never tested: no step had such a value{}", condition.text(),
                       lists ? ", as one number. " + names_like(condition.text()) : ""));
  }
}

}  // namespace trainback
