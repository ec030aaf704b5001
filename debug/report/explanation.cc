#include "debug/report/explanation.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "replay/probes/non_finite_probe.h"

namespace trainback::debug {
namespace {

std::string operation_in_words(const Explanation& found) {
  const std::string value = number_text(found.value);
  if (found.phase == Phase::kInput) {
    return fmt::format("The first {} came with the data, in {} of step {}.", value, found.made,
                       found.step);
  }
  const bool from_finite = !is_passed_on(found);
  return fmt::format("In step {}, {} {} {}.", found.step, name_of(found.phase), found.operation,
                     from_finite ? fmt::format("made the first {} from finite inputs", value)
                                 : "was the first to pass on a value that was not finite before");
}

}  // namespace

std::vector<std::string> summary_headings(std::string first) {
  return {std::move(first), "shape", "min", "max", "norm", "not finite"};
}

std::vector<std::string> summary_cells(const TensorSummary& tensor) {
  const auto cell = [&](double value) { return tensor.finite > 0 ? number_text(value) : "-"; };
  return {tensor.name,         describe(tensor.dtype, tensor.shape),
          cell(tensor.min),    cell(tensor.max),
          cell(tensor.norm()), std::to_string(tensor.nonfinite)};
}

std::vector<std::string> cause_in_words(const Outcome& outcome) {
  std::vector<std::string> sentences;
  const auto& found = outcome.probe_results.explanation;
  if (found) sentences.push_back(operation_in_words(*found));
  if (!outcome.onset || (found && found->phase == Phase::kInput)) return sentences;
  const size_t blamed = outcome.failure->records.size();
  if (blamed == 0 && found && is_passed_on(*found)) {
    sentences.emplace_back(
        "No replayed operation made that value, so look for it in the data or the weights that "
        "this one reads.");
  } else if (blamed == 0) {
    sentences.push_back(
        fmt::format("No record was found to blame. The last good state is {}.", *outcome.onset));
  } else {
    sentences.push_back(fmt::format("The trouble began in step {}, with {}.", *outcome.onset,
                                    blamed == 1 ? "that record" : "those records"));
  }
  return sentences;
}

Table operands_of(const Explanation& explanation) {
  Table table{summary_headings("tensor")};
  table.front().insert(table.front().begin(), "");
  for (const auto* tensors : {&explanation.inputs, &explanation.outputs}) {
    for (const TensorSummary& tensor : *tensors) {
      auto& row = table.emplace_back(summary_cells(tensor));
      row.insert(row.begin(), tensors == &explanation.inputs ? "in" : "out");
    }
  }
  return table;
}

}  // namespace trainback::debug
