#include "debug/runners/cursor.h"

#include <algorithm>

#include "engine/kernels/float_mode.h"

namespace trainback::debug {
namespace {

using Offsets = std::map<int64_t, int64_t>;  // By index.

void look_up(const Dataset& dataset, uint32_t file, Offsets& offsets) {
  const StandardFloatMode mode;
  RecordPlace next{file};
  const std::unique_ptr<FileReader> reader = dataset.open(next);
  for (RecordRef record; next.index <= offsets.rbegin()->first && reader->read(next, record);) {
    const auto wanted = offsets.find(record.place.index);
    if (wanted != offsets.end()) wanted->second = record.place.offset;
  }
}

}  // namespace

std::vector<std::string> record_lists_in(const State& state) {
  constexpr std::string_view kEnding = "/offset";
  std::vector<std::string> lists;
  for (const auto& [path, entry] : state.entries()) {
    if (path.starts_with("data/") && path.ends_with(kEnding)) {
      lists.push_back(path.substr(0, path.size() - kEnding.size()));
    }
  }
  return lists;
}

State with_offsets_in(const Dataset& dataset, const State& state) {
  std::map<uint32_t, Offsets> files;
  const auto offsets_of = [&](const std::string& list) {
    const auto numbers = state.vector<uint32_t>(list + "/file");
    const auto indices = state.vector<int64_t>(list + "/index");
    std::vector<int64_t> offsets;
    for (size_t i = 0; i < std::min(numbers.size(), indices.size()); ++i) {
      offsets.push_back(files[numbers[i]].try_emplace(indices[i], kEndOfFile).first->second);
    }
    return offsets;
  };
  const std::vector<std::string> lists = record_lists_in(state);
  for (const std::string& list : lists) offsets_of(list);  // Notes which are wanted.
  for (auto& [file, offsets] : files) {
    if (file < dataset.names().size()) look_up(dataset, file, offsets);
  }

  State moved;
  for (const std::string& list : lists)
    moved.put(list + "/offset", offsets_of(list)).incidental = true;
  for (const auto& [path, entry] : state.entries()) {
    if (!moved.entries().contains(path)) moved.add(path, entry);
  }
  return moved;
}

}  // namespace trainback::debug
