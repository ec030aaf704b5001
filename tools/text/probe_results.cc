#include "tools/text/probe_results.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "replay/probes/non_finite_probe.h"
#include "tools/text/terminal.h"

namespace trainback {
namespace {

constexpr size_t kWidestColumn = 60;
constexpr size_t kFramesListed = 24;

Json to_json(const std::vector<TensorSummary>& tensors) {
  Json list = Json::array();
  for (const TensorSummary& tensor : tensors) list.push_back(trainback::to_json(tensor));
  return list;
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

void add_probe_results(const Outcome& outcome, Json& json) {
  const ProbeResults& results = outcome.probe_results;
  if (const auto& found = results.explanation) {
    json["explanation"] = {{"step", found->step},
                           {"phase", name_of(found->phase)},
                           {"operation", found->operation},
                           {"made", found->made},
                           {"value", number_text(found->value)},
                           {"inputs", to_json(found->inputs)},
                           {"outputs", to_json(found->outputs)}};
  }
  if (outcome.onset) json["onset"] = *outcome.onset;
  for (const WatchedStep& watched : results.watched) {
    Json& item = json["watched"].emplace_back(Json{{"step", watched.step}});
    if (watched.loss) item["loss"] = number_json(*watched.loss);
    if (watched.gradient_norm) item["gradient_norm"] = number_json(*watched.gradient_norm);
    item["tensors"] = to_json(watched.tensors);
  }
  for (const Printed& printed : results.printed) {
    json["printed"].push_back({{"step", printed.step},
                               {"expression", printed.expression},
                               {printed.raised ? "error" : "value", printed.text}});
  }
  if (const auto& stop = results.stop) {
    json["break"] = {{"step", stop->step},
                     {"condition", stop->condition},
                     {"name", stop->name},
                     {"value", number_json(stop->value)},
                     {"records", to_json(results.batches.at(stop->step))}};
  }
  if (!results.backtrace.empty()) json["backtrace"] = results.backtrace;
}

std::string describe_cause(const Outcome& outcome) {
  std::string text;
  for (const std::string& sentence : debug::cause_in_words(outcome))
    text += printable(sentence) + "\n";
  if (outcome.probe_results.explanation)
    text += describe(debug::operands_of(*outcome.probe_results.explanation));
  const std::vector<std::string>& frames = outcome.probe_results.backtrace;
  for (size_t i = 0; i < std::min(kFramesListed, frames.size()); ++i) {
    text += fmt::format("  #{:<2} {}\n", i, printable(frames[i]));
  }
  return text;
}

std::string describe_watched(const ProbeResults& results) {
  Table table;
  for (const WatchedStep& watched : results.watched) {
    const auto add = [&](std::vector<std::string> cells) {
      cells.insert(cells.begin(),
                   {std::to_string(watched.step), watched.loss ? number_text(*watched.loss) : "-"});
      table.push_back(std::move(cells));
    };
    for (const TensorSummary& tensor : watched.tensors) add(debug::summary_cells(tensor));
    if (watched.gradient_norm) {
      add({std::string(kGradientNorm), "", "", "", number_text(*watched.gradient_norm)});
    } else if (watched.tensors.empty()) {
      add({});
    }
  }
  if (!table.empty()) {
    auto& headings = *table.insert(table.begin(), debug::summary_headings("tensor"));
    headings.insert(headings.begin(), {"step", "loss"});
  }
  std::string text = describe(table);
  if (const auto& stop = results.stop) {
    text += printable(fmt::format("Stopped at step {}, where {}: {} is {}", stop->step,
                                  stop->condition, stop->name, number_text(stop->value))) +
            "\n";
  }
  return text;
}

}  // namespace trainback
