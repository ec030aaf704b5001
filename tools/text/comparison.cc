#include "tools/text/comparison.h"

#include <fmt/ranges.h>

#include "tools/text/probe_results.h"

namespace trainback {
namespace {

void list_differences(const std::vector<EntryDifference>& differences, size_t most_listed,
                      Result& result) {
  Json paths = Json::array();
  Json details = Json::array();
  Table table{{"entry", "shape", "differing", "by at most", "relative", "the first"}};
  for (const EntryDifference& entry : differences) {
    paths.push_back(entry.path);
    Json& item = details.emplace_back(Json{{"path", entry.path}, {"a", entry.a}, {"b", entry.b}});
    if (entry.a != entry.b) {
      table.push_back({entry.path, fmt::format("{} and {}", entry.a.empty() ? "missing" : entry.a,
                                               entry.b.empty() ? "missing" : entry.b)});
      continue;
    }
    item.update({{"count", entry.count},
                 {"differing", entry.differing},
                 {"max_difference", number_json(entry.max_difference)},
                 {"relative", number_json(entry.relative)},
                 {"first", entry.first}});
    table.push_back(
        {entry.path, entry.a, fmt::format("{} of {}", entry.differing, entry.count),
         number_text(entry.max_difference), number_text(entry.relative),
         fmt::format("[{}] {:.9g} and {:.9g}", entry.first, entry.first_a, entry.first_b)});
  }
  result.json["differs"] = std::move(paths);
  result.json["differences"] = std::move(details);
  if (differences.size() > most_listed) {
    table.resize(most_listed + 1);
    table.push_back({fmt::format("and {} more", differences.size() - most_listed)});
  }
  if (!differences.empty()) result.text += describe(table);
}

Result verdict(bool differ, int64_t step) {
  return {differ ? 1 : 0, {{"status", differ ? "diverged" : "ok"}, {"step", step}}};
}

}  // namespace

Json to_json(const debug::FirstOperator& found) {
  return {{"step", found.step}, {"name", found.name}, {"inputs_agree", found.inputs_agree}};
}

Result diff_result(const debug::StateDiff& found) {
  Result result = verdict(!found.digest, found.step_a);
  if (found.digest) result.json["digest"] = found.digest->hex();
  result.text = fmt::format("{} {}\n",
                            found.step_a == found.step_b
                                ? fmt::format("At state {}, the two", found.step_a)
                                : fmt::format("States {} and {}", found.step_a, found.step_b),
                            found.digest ? "are equal, bit for bit" : "differ");
  list_differences(found.differences, SIZE_MAX, result);
  return result;
}

Result bisect_result(const debug::BisectResult& found, size_t most_listed) {
  Result result = verdict(found.cause.has_value(), found.step);
  if (found.cause) {
    result.json.update({{"cause", name_of(*found.cause)},
                        {"message", found.message},
                        {"records", to_json(found.records)}});
    result.text = fmt::format("The runs diverge at state {}\n", found.step) +
                  labelled(name_of(*found.cause), found.message);
    result.json["changed"] = found.program;
    for (const std::string& line : found.program) result.text += labelled("changed", line);
    if (found.first_operator) {
      result.json["operator"] = to_json(*found.first_operator);
      result.text += printable(describe(*found.first_operator)) + "\n";
    }
    if (found.compared_step != found.step) {
      result.json["compared_step"] = found.compared_step;
      result.text +=
          fmt::format("That state is not available from both runs. At state {}, these differ:\n",
                      found.compared_step);
    }
  } else {
    result.text = fmt::format("The runs are the same up to state {}, {}\n", found.step,
                              found.same_length ? "where both end" : "where one of them ends");
  }
  list_differences(found.differences, most_listed, result);
  if (!found.exact) {
    result.text += "This result rests on the journals, since some states could not be replayed.\n";
  }
  result.json.update({{"exact", found.exact}, {"settings", found.settings}});
  return result;
}

}  // namespace trainback
