#include "replay/probes/condition.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace trainback {
namespace {

struct Statistic {
  std::string_view name;
  double (*of)(const TensorSummary&);
};

constexpr std::array<Statistic, 6> kStatistics{{
    {"min", [](const TensorSummary& it) { return it.min; }},
    {"max", [](const TensorSummary& it) { return it.max; }},
    {"absmax", [](const TensorSummary& it) { return std::max(-it.min, it.max); }},
    {"mean", [](const TensorSummary& it) { return it.mean(); }},
    {"norm", [](const TensorSummary& it) { return it.norm(); }},
    {"nonfinite", [](const TensorSummary& it) { return static_cast<double>(it.nonfinite); }},
}};
constexpr std::array<std::string_view, 6> kRelations{">", ">=", "<", "<=", "==", "!="};

const Statistic* statistic_named(std::string_view name) {
  const auto* found = std::ranges::find(kStatistics, name, &Statistic::name);
  return found == kStatistics.end() ? nullptr : found;
}

std::string trimmed(std::string text) {
  text.erase(0, text.find_first_not_of(' '));
  return text.erase(text.find_last_not_of(' ') + 1);
}

std::string dotted(std::string name) {
  std::ranges::replace(name, '/', '.');
  return name;
}

}  // namespace

bool name_matches(const std::string& pattern, const std::string& name) {
  if (pattern.find_first_of("*?[") == std::string::npos) {
    return dotted(name).find(dotted(pattern)) != std::string::npos;
  }
  return ::fnmatch(dotted(pattern).c_str(), dotted(name).c_str(), 0) == 0;
}

Condition::Condition(std::string text) : text_(std::move(text)) {
  constexpr const char* kSigns = "<>=!";
  const size_t right = text_.find_last_of(kSigns) + 1;
  const size_t sign = right == 0 ? 0 : text_.find_last_not_of(kSigns, right - 1) + 1;
  subject_ = trimmed(text_.substr(0, sign));
  relation_ = text_.substr(sign, right - sign);
  const std::string number = trimmed(text_.substr(right));
  const auto [stop, problem] =
      std::from_chars(number.data(), number.data() + number.size(), limit_);
  bool sound = problem == std::errc() && stop == number.data() + number.size() &&
               std::ranges::count(kRelations, relation_) > 0;
  if (const size_t open = subject_.find('('); open != std::string::npos) {
    statistic_ = trimmed(subject_.substr(0, open));
    sound = sound && subject_.ends_with(')') && statistic_named(statistic_) != nullptr;
    subject_ = trimmed(subject_.substr(open + 1, subject_.size() - open - 2));
  }
  if (!sound || subject_.empty() || subject_.find_first_of("<>=") != std::string::npos) {
    throw Error(
        "cannot break on \"{}\": expected NAME > NUMBER, with one of < <= > >= == !=. NAME is "
        "loss, "
        "step, gradient_norm, a metric, a script's variable, or one of min, max, absmax, mean, "
        "norm and nonfinite with "
        "a tensor's pattern in brackets",
        text_);
  }
}

std::optional<std::string> Condition::pattern() const {
  return !statistic_.empty() || subject_ == kGradientNorm ? std::optional(subject_) : std::nullopt;
}

bool Condition::may_name_variable() const {
  return !pattern() && !is_metric_ && subject_ != "step" && subject_ != "loss";
}

bool Condition::names_variable(const std::string& path) const {
  if (!may_name_variable() || path.starts_with('@')) return false;
  const std::string whole = "." + dotted(path);
  return whole.ends_with("." + dotted(subject_)) || whole.ends_with(":" + dotted(subject_));
}

bool Condition::holds_for(double value) const {
  if (std::isnan(value)) return relation_[0] == '>' || relation_ == "!=";
  if (value == limit_) return relation_.ends_with('=') && relation_ != "!=";
  return relation_ == "!=" || relation_[0] == (value > limit_ ? '>' : '<');
}

std::optional<Break> Condition::test(const WatchedStep& step, const Metrics& metrics) {
  std::vector<std::pair<std::string, std::optional<double>>> values;
  if (!statistic_.empty()) {
    for (const TensorSummary& tensor : step.tensors) {
      if (!name_matches(subject_, tensor.name)) continue;
      values.emplace_back(fmt::format("{}({})", statistic_, tensor.name),
                          statistic_named(statistic_)->of(tensor));
    }
  } else if (subject_ == "step") {
    values.emplace_back(subject_, static_cast<double>(step.step));
  } else if (subject_ == "loss") {
    values.emplace_back(subject_, step.loss);
  } else if (subject_ == kGradientNorm && step.gradient_norm) {
    values.emplace_back(subject_, step.gradient_norm);
  } else if (metrics.contains(subject_)) {
    values.emplace_back(subject_, metrics.at(subject_));
    is_metric_ = true;
  } else {
    for (const TensorSummary& tensor : step.tensors) {
      if (tensor.finite + tensor.nonfinite != 1 || !names_variable(tensor.name)) continue;
      values.emplace_back(tensor.name, tensor.finite == 1 ? tensor.max : NAN);
    }
  }
  for (const auto& [name, value] : values) {
    seen_ = seen_ || value;
    if (value && holds_for(*value)) return Break{step.step, text_, name, *value};
  }
  return std::nullopt;
}

}  // namespace trainback
