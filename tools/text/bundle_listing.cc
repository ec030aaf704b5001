#include "tools/text/bundle_listing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "engine/data/blank_rows.h"
#include "engine/train/trainer.h"
#include "replay/privacy/script_state.h"
#include "replay/program/program_session.h"

namespace trainback {
namespace {

constexpr size_t kNamesListed = 4;
constexpr size_t kTrackedListed = 40;

// The engine lists a batch's records under one name, and a program under another.
int64_t count_records(const Bundle& bundle) {
  int64_t count = 0;
  for (const auto& [step, batch] : bundle.batches) {
    for (const auto& [path, entry] : batch.entries()) {
      // Each rank's part of a batch has indices of its own.
      if (path == "records/index" || path == "validation/records/index" ||
          Path(path).filename() == kIndicesEntry) {
        count += element_count(entry.shape);
      }
    }
  }
  return count;
}

std::string describe_data(const Bundle& bundle, const std::vector<RecordOrigin>* records) {
  if (bundle.batches.empty()) return "no records";
  const int64_t count = count_records(bundle);
  std::string text =
      fmt::format("{}{} {}", count > 0 ? count_in_words(count, "record") + " in full, in " : "",
                  bundle.batches.size(), bundle.batches.size() == 1 ? "batch" : "batches");
  if (records == nullptr) return text;
  if (count == 1 && records->size() == 1) return text + ": " + describe(records->front());
  std::set<std::string> files;
  for (const RecordOrigin& record : *records) {
    if (!record.file.empty()) files.insert(record.file);
  }
  if (files.empty()) return text;
  if (files.size() > kNamesListed) return fmt::format("{}, from {} files", text, files.size());
  return fmt::format("{}, from {}", text, fmt::join(files, ", "));
}

std::string in_brief(std::vector<std::string> names, size_t most) {
  if (names.size() > most + 1) {
    names[most] = fmt::format("and {} more", names.size() - most);
    names.resize(most + 1);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::vector<std::string> names_of(const Facts& facts) {
  std::vector<std::string> names;
  for (const auto& [name, value] : facts) names.push_back(name);
  return names;
}

// trainback cannot tell a program's weights from a buffer of numbers, but its author can.
std::string list_tracked(const State& state) {
  std::map<std::string, uint64_t> sizes;
  for (const auto& [path, entry] : state.entries()) {
    if (!path.starts_with('@')) sizes[path.substr(0, path.find('/'))] += entry.bytes.size();
  }
  std::vector<std::string> names;
  names.reserve(sizes.size());
  for (const auto& [name, bytes] : sizes) {
    names.push_back(fmt::format("{} ({})", name, size_in_words(bytes)));
  }
  return names.empty() ? "" : labelled("tracked", in_brief(names, kTrackedListed));
}

// Examines the state itself, and does not trust the bundle's own list.
std::string list_records_in_state(const State& state) try {
  std::string text;
  for (const std::string& path : entries_with_rows(state)) {
    text += labelled("", fmt::format("and {} of packed rows in {}, which is part of the state",
                                     size_in_words(state.at(path).bytes.size()), path));
  }
  std::vector<std::string> parts = parts_with_records(state);
  if (parts.empty()) return text;
  // The script's own names come first, and the copies deep in the data's position last.
  std::ranges::stable_sort(parts, {}, [](const auto& it) { return std::ranges::count(it, '/'); });
  return text +
         labelled("", "and whatever records the state has in " + in_brief(parts, kNamesListed));
} catch (const Error& error) {
  return labelled("", fmt::format("and perhaps some in the state: {}", error.what()));
}

std::string list_journal(const Bundle& bundle) {
  const std::string steps = count_in_words(bundle.end - bundle.start.step, "step");
  if (!bundle.failure) return labelled("journal", steps);
  return labelled("journal",
                  fmt::format("{}, then the failure {} its message", steps,
                              bundle.contents == Contents::kWithheld ? "without" : "with"));
}

std::string list_launches(const RunInfo& info) {
  std::string text;
  std::vector<std::string> sources;
  for (const Launch& launch : info.launches) {
    text += labelled("launch",
                     fmt::format("{}, {}, and the names and hashes of {}",
                                 count_in_words(std::ssize(launch.settings), "setting"),
                                 count_in_words(std::ssize(launch.packages), "package version"),
                                 count_in_words(std::ssize(launch.sources), "source file")));
    for (const auto& [name, hash] : launch.sources) {
      if (info.source_texts.contains(hash)) sources.push_back(name);
    }
  }
  if (info.source_texts.empty()) return text;
  return text +
         labelled("source", fmt::format("{} in full: {}",
                                        count_in_words(std::ssize(info.source_texts), "text"),
                                        fmt::join(sources, ", ")));
}

std::string list_description(const RunInfo& info) {
  Facts facts = to_facts(info.environment, info.fork);
  for (const Launch& launch : info.launches) facts.merge(to_facts(launch.environment));
  return labelled(
      "also",
      fmt::format("{}{}these facts: {}", info.run_file.empty() ? "" : "the run file, and ",
                  info.data_files.empty() ? "" : "the data files' names, sizes and hashes, and ",
                  fmt::join(names_of(facts), ", ")));
}

}  // namespace

void list_bundle(const Bundle& bundle, const Path& file, const std::vector<RecordOrigin>* records,
                 Result& result) {
  const uint64_t bytes = InputFile(file).size();
  Json json{{"path", file.string()},          {"bytes", bytes},
            {"from", bundle.start.step},      {"to", bundle.end + (bundle.failure ? 1 : 0)},
            {"count", count_records(bundle)}, {"minimized", bundle.minimized}};
  if (records != nullptr) json["records"] = to_json(*records);
  result.json["bundle"] = std::move(json);

  std::string& text = result.text;
  text += fmt::format("The bundle ({}) holds\n", size_in_words(bytes));
  text += labelled(
      "state", fmt::format("{}, with the weights and the optimizer's slots", bundle.start.step));
  if (bundle.info.client != kEngineClient) text += list_tracked(bundle.start.state);
  text += labelled("data", describe_data(bundle, records));
  text += list_records_in_state(bundle.start.state);
  if (bundle.info.client == "python" && !bundle.batches.empty()) {
    text +=
        labelled("", "(the script must still build a dataset to replay it; dummy data will do)");
  }
  if (!bundle.withheld.empty()) {
    text += labelled("withheld", in_brief(bundle.withheld, kNamesListed) +
                                     ", which a replay gets from the data or the script");
  }
  text += list_journal(bundle) + list_launches(bundle.info) + list_description(bundle.info);
}

}  // namespace trainback
