#include "tools/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "replay/tripwire.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

constexpr size_t kWidestColumn = 60;
constexpr size_t kFramesListed = 24;

Json to_json(const std::vector<TensorSummary>& tensors) {
  Json list = Json::array();
  for (const TensorSummary& tensor : tensors) list.push_back(trainback::to_json(tensor));
  return list;
}

std::string operation_in_words(const Explanation& found) {
  const std::string value = number_text(found.value);
  if (found.phase == Phase::kInput) {
    return fmt::format("The first {} came with the data, in {} of step {}.", value, found.made,
                       found.step);
  }
  const bool from_finite = std::ranges::all_of(
      found.inputs, [](const TensorSummary& input) { return input.nonfinite == 0; });
  return fmt::format("In step {}, {} {} {}.", found.step, name_of(found.phase), found.operation,
                     from_finite ? fmt::format("made the first {} from finite inputs", value)
                                 : "was the first to pass on a value that was not finite before");
}

}  // namespace

std::string describe(const Table& table) {
  std::vector<size_t> widths;
  for (const auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(row[i].size(), kWidestColumn));
    }
  }
  std::string text;
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i)
      text += fmt::format("  {:<{}}", printable(row[i]), widths[i]);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string number_text(double value) {
  if (std::isnan(value)) return "nan";
  const bool whole = std::abs(value) < 1e9 && value == std::floor(value);
  return whole ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
}

Json number_json(double value) {
  return std::isfinite(value) ? Json(value) : Json(number_text(value));
}

Json to_json(const TensorSummary& tensor) {
  Json json{{"path", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
  if (tensor.finite > 0) {
    json["min"] = tensor.min;
    json["max"] = tensor.max;
    json["mean"] = number_json(tensor.mean());
    json["norm"] = number_json(tensor.norm());
  }
  json["nonfinite"] = tensor.nonfinite;
  return json;
}

std::vector<std::string> summary_headings(std::string first) {
  return {std::move(first), "shape", "min", "max", "norm", "not finite"};
}

std::vector<std::string> summary_cells(const TensorSummary& tensor) {
  const auto cell = [&](double value) { return tensor.finite > 0 ? number_text(value) : "-"; };
  return {tensor.name,         describe(tensor.dtype, tensor.shape),
          cell(tensor.min),    cell(tensor.max),
          cell(tensor.norm()), std::to_string(tensor.nonfinite)};
}

void add_findings(const Outcome& outcome, Json& json) {
  const Findings& findings = outcome.findings;
  if (const auto& found = findings.explanation) {
    json["explanation"] = {{"step", found->step},
                           {"phase", name_of(found->phase)},
                           {"operation", found->operation},
                           {"made", found->made},
                           {"value", number_text(found->value)},
                           {"inputs", to_json(found->inputs)},
                           {"outputs", to_json(found->outputs)}};
  }
  if (outcome.onset) json["onset"] = *outcome.onset;
  for (const WatchedStep& watched : findings.watched) {
    Json& item = json["watched"].emplace_back(Json{{"step", watched.step}});
    if (watched.loss) item["loss"] = number_json(*watched.loss);
    if (watched.gradient_norm) item["gradient_norm"] = number_json(*watched.gradient_norm);
    item["tensors"] = to_json(watched.tensors);
  }
  if (const auto& stop = findings.stop) {
    json["break"] = {{"step", stop->step},
                     {"condition", stop->condition},
                     {"name", stop->name},
                     {"value", number_json(stop->value)},
                     {"records", to_json(findings.batches.at(stop->step))}};
  }
  if (!findings.backtrace.empty()) json["backtrace"] = findings.backtrace;
}

std::vector<std::string> cause_in_words(const Outcome& outcome) {
  std::vector<std::string> sentences;
  const auto& found = outcome.findings.explanation;
  if (found) sentences.push_back(operation_in_words(*found));
  if (!outcome.onset || (found && found->phase == Phase::kInput)) return sentences;
  const size_t blamed = outcome.failure->records.size();
  if (blamed == 0) {
    sentences.push_back(
        fmt::format("No record is to blame. The last good state is {}.", *outcome.onset));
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

std::string describe_cause(const Outcome& outcome) {
  std::string text;
  for (const std::string& sentence : cause_in_words(outcome)) text += printable(sentence) + "\n";
  if (outcome.findings.explanation) text += describe(operands_of(*outcome.findings.explanation));
  const std::vector<std::string>& frames = outcome.findings.backtrace;
  for (size_t i = 0; i < std::min(kFramesListed, frames.size()); ++i) {
    text += fmt::format("  #{:<2} {}\n", i, printable(frames[i]));
  }
  return text;
}

std::string describe_watched(const Findings& findings) {
  Table table;
  for (const WatchedStep& watched : findings.watched) {
    const auto add = [&](std::vector<std::string> cells) {
      cells.insert(cells.begin(),
                   {std::to_string(watched.step), watched.loss ? number_text(*watched.loss) : "-"});
      table.push_back(std::move(cells));
    };
    for (const TensorSummary& tensor : watched.tensors) add(summary_cells(tensor));
    if (watched.gradient_norm) {
      add({std::string(kGradientNorm), "", "", "", number_text(*watched.gradient_norm)});
    } else if (watched.tensors.empty()) {
      add({});
    }
  }
  if (!table.empty()) {
    auto& headings = *table.insert(table.begin(), summary_headings("tensor"));
    headings.insert(headings.begin(), {"step", "loss"});
  }
  std::string text = describe(table);
  if (const auto& stop = findings.stop) {
    text += printable(fmt::format("Stopped at step {}, where {}: {} is {}", stop->step,
                                  stop->condition, stop->name, number_text(stop->value))) +
            "\n";
  }
  return text;
}

}  // namespace trainback
