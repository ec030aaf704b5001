#include "replay/probes/non_finite_probe.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace trainback {
namespace {

constexpr std::string_view kModuleInput = "input/";

std::vector<TensorSummary> summarize_all(const std::vector<SeenTensor>& tensors) {
  std::vector<TensorSummary> summaries;
  summaries.reserve(tensors.size());
  for (const SeenTensor& tensor : tensors)
    summaries.push_back(summarize(tensor.name, tensor.values));
  return summaries;
}

bool is_spoiled(const TensorSummary& summary) { return summary.nonfinite > 0; }

void locate(const SeenTensor& tensor, int64_t count, Explanation& found) {
  const bool has_rows = tensor.first_row && !tensor.values.shape.empty();
  const int64_t row_size = has_rows ? count / tensor.values.shape.front() : count;
  int64_t at = 0;
  visit_values(tensor.values, [&](std::span<const double> values) {
    for (const double value : values) {
      const size_t row = tensor.first_row.value_or(0) + at++ / row_size;
      if (std::isfinite(value)) continue;
      if (std::isfinite(found.value)) found.value = value;
      if (has_rows && (found.rows.empty() || found.rows.back() != row)) found.rows.push_back(row);
    }
  });
}

// Nothing if the outputs are finite.
std::optional<Explanation> explanation_of(const SeenOperation& operation) {
  Explanation found{.phase = operation.phase,
                    .operation = operation.name,
                    .outputs = summarize_all(operation.outputs)};
  const auto spoiled = std::ranges::find_if(found.outputs, is_spoiled);
  if (spoiled == found.outputs.end()) return std::nullopt;
  found.inputs = summarize_all(operation.inputs);
  found.made = spoiled->name;
  locate(operation.outputs[spoiled - found.outputs.begin()], spoiled->finite + spoiled->nonfinite,
         found);
  return found;
}

}  // namespace

// A script that loops over a counter or over indices makes its batch by itself. The first module's
// first input then stands for the batch.
bool NonFiniteProbe::see_hidden_batch(const SeenOperation& operation) {
  if (operation.phase == Phase::kInput) {
    has_seen_data_ |= std::ranges::any_of(operation.outputs, [](const SeenTensor& tensor) {
      return float_layout(tensor.values.dtype).has_value();
    });
  }
  if (operation.phase != Phase::kForward || std::exchange(has_seen_data_, true) || found_) {
    return false;
  }
  const auto input = std::ranges::find_if(
      operation.inputs, [](const SeenTensor& it) { return it.name.starts_with(kModuleInput); });
  if (input != operation.inputs.end()) see({Phase::kInput, "batch", {}, {*input}});
  return found_.has_value();
}

void NonFiniteProbe::see(const SeenOperation& operation) {
  if (!wants(operation.phase) || see_hidden_batch(operation)) return;
  std::optional<Explanation> now = explanation_of(operation);
  if (!now) return;
  // The sum of the gradients lists no inputs, and so may only be passing one on.
  const bool from_finite = std::ranges::none_of(now->inputs, is_spoiled) &&
                           (operation.phase != Phase::kGradients || !found_);
  if (found_ && !from_finite) return;
  found_ = std::move(now);
  from_finite_ = from_finite;
  in_this_step_ = true;
}

void NonFiniteProbe::take_cause(int64_t step, const SeenOperation& operation) {
  std::optional<Explanation> now = explanation_of(operation);
  const bool came_with_data = found_ && found_->phase == Phase::kInput;
  if (!now || (came_with_data && std::ranges::any_of(now->inputs, is_spoiled))) return;
  found_ = std::move(now);
  from_finite_ = in_this_step_ = true;
  step_of_cause_ = step;
}

void NonFiniteProbe::end(int64_t step, const std::vector<RecordOrigin>& batch) {
  has_seen_data_ = false;
  if (!std::exchange(in_this_step_, false)) return;
  found_->step = step_of_cause_.value_or(step);
  if (found_->step != step) return;
  for (const size_t row : found_->rows) {
    if (row < batch.size()) found_->records.push_back(batch[row]);
  }
}

bool is_passed_on(const Explanation& explanation) {
  return explanation.phase != Phase::kInput &&
         std::ranges::any_of(explanation.inputs, &TensorSummary::nonfinite);
}

bool is_in_model_input(const Explanation& explanation) {
  return explanation.phase == Phase::kInput && explanation.made.starts_with(kModuleInput);
}

std::string_view name_of(Phase phase) {
  constexpr std::array<std::string_view, 5> kNames{"input", "forward", "backward", "backward",
                                                   "optimizer"};
  return kNames.at(static_cast<size_t>(phase));
}

void refine(Failure& failure, const Explanation& explanation) {
  const bool came_with_data = explanation.phase == Phase::kInput;
  Failure refined =
      non_finite_failure(fmt::format("{} {}", name_of(explanation.phase),
                                     came_with_data ? explanation.made : explanation.operation),
                         explanation.step == failure.step
                             ? explanation.made
                             : fmt::format("{} of step {}", explanation.made, explanation.step),
                         explanation.value);
  refined.step = failure.step;
  refined.records = came_with_data && (failure.records.empty() || explanation.step != failure.step)
                        ? explanation.records
                        : failure.records;
  failure = std::move(refined);
}

}  // namespace trainback
