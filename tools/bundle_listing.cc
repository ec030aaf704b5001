#include "tools/bundle_listing.h"

#include <fmt/ranges.h>

#include <set>

#include "replay/program_session.h"

namespace trainback {
namespace {

constexpr size_t kNamesListed = 4;

// The engine lists a batch's records under one name, and a program under another.
int64_t count_records(const Bundle& bundle) {
  int64_t count = 0;
  for (const auto& [step, batch] : bundle.batches) {
    for (const char* path : {"records/index", "validation/records/index", kIndicesEntry}) {
      if (batch.entries().contains(path)) count += element_count(batch.at(path).shape);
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
  text += labelled("data", describe_data(bundle, records));
  for (const auto& [path, entry] : bundle.start.state.entries()) {
    if (!path.starts_with("data/") || !path.ends_with("/bytes")) continue;
    text += labelled("", fmt::format("and {} of packed rows in {}, which is part of the state",
                                     size_in_words(entry.bytes.size()), path));
  }
  text += labelled("journal", count_in_words(bundle.end - bundle.start.step, "step") +
                                  (bundle.failure ? ", then the failure with its message" : ""));
  std::vector<std::string> facts;
  for (const auto& [name, value] : bundle.info.environment) facts.push_back(name);
  text += labelled(
      "also",
      fmt::format(
          "{}{}these facts: {}", bundle.info.run_file.empty() ? "" : "the run file, and ",
          bundle.info.data_files.empty() ? "" : "the data files' names, sizes and hashes, and ",
          fmt::join(facts, ", ")));
}

}  // namespace trainback
