#include "tools/text/state_listing.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "debug/runners/cursor.h"
#include "snapshot/state/state.h"
#include "tools/text/probe_results.h"

namespace trainback {
namespace {

constexpr size_t kBufferedListed = 4;

// The list that save_places() wrote.
std::vector<RecordOrigin> records_under(const State& state, const std::string& path,
                                        const std::vector<std::string>& files) {
  const auto numbers = state.vector<uint32_t>(path + "/file");
  const auto indices = state.vector<int64_t>(path + "/index");
  const auto offsets = state.vector<int64_t>(path + "/offset");
  const auto busy = state.entries().contains(path + "/busy")
                        ? state.vector<uint8_t>(path + "/busy")
                        : std::vector<uint8_t>(numbers.size(), 1);
  std::vector<RecordOrigin> records;
  for (size_t i = 0; i < std::min({numbers.size(), indices.size(), offsets.size(), busy.size()});
       ++i) {
    if (busy[i] == 0) continue;
    const uint32_t file = numbers[i];
    records.push_back(
        {file < files.size() ? files[file] : fmt::format("file {}", file), indices[i], offsets[i]});
  }
  return records;
}

void list_records(const std::string& label, const std::vector<RecordOrigin>& records,
                  Table& table) {
  table.push_back({label, count_in_words(std::ssize(records), "record")});
  for (size_t i = 0; i < std::min(kBufferedListed, records.size()); ++i) {
    table.push_back({"", describe(records[i])});
  }
  if (records.size() > kBufferedListed) table.push_back({"", "..."});
}

}  // namespace

void list_entries(const State& state, Result& result) {
  Json entries = Json::array();
  Table table{debug::summary_headings("entry")};
  for (const auto& [path, entry] : state.entries()) {
    const TensorSummary summary = summarize(path, entry);
    entries.push_back(to_json(summary));
    table.push_back(debug::summary_cells(summary));
  }
  result.json["entries"] = std::move(entries);
  result.text += "Entries\n" + describe(table);
}

void list_streams_and_cursor(const State& state, const std::vector<std::string>& files,
                             Result& result) {
  if (!state.entries().contains("data/next_batch/file")) return;
  Json streams = Json::array();
  Table table{{"stream", "key", "counter"}};
  const State all_streams = subtree(state, "rng/");
  for (const auto& [name, entry] : all_streams.entries()) {
    const auto words = all_streams.vector<uint64_t>(name);
    if (words.size() != 3) continue;
    const std::string key = fmt::format("{:016x}{:016x}", words[0], words[1]);
    streams.push_back({{"name", name}, {"key", key}, {"counter", words[2]}});
    table.push_back({name, key, std::to_string(words[2])});
  }
  result.json["streams"] = std::move(streams);
  result.text += "Random streams\n" + describe(table);

  Json cursor{{"epoch", state.count("data/epoch")},
              {"batch_in_epoch", state.count("data/batch_in_epoch")},
              {"position", state.scalar<uint64_t>("data/position")}};
  table.clear();
  for (const auto& [name, value] : cursor.items()) table.push_back({name, value.dump()});
  for (const std::string& list : debug::record_lists_in(state)) {
    const std::vector<RecordOrigin> records = records_under(state, list, files);
    const std::string name = list.substr(list.find('/') + 1);
    cursor[name] = to_json(records);
    list_records(name, records, table);
  }
  result.json["cursor"] = std::move(cursor);
  result.text += "Cursor\n" + describe(table);
}

}  // namespace trainback
