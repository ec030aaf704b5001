#include "engine/data/order/record_order.h"

#include <algorithm>

#include "base/error.h"

namespace trainback {

void save_places(State& state, const std::string& path, std::span<const RecordRef> records) {
  std::vector<uint32_t> files;
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;
  std::vector<uint32_t> sizes;
  std::vector<uint8_t> values;
  for (const RecordRef& record : records) {
    const std::string_view value = record.by_value ? text_of(record.bytes) : "";
    sizes.push_back(value.size());
    values.insert(values.end(), value.begin(), value.end());
    files.push_back(record.place.file);
    indices.push_back(record.place.index);
    offsets.push_back(record.place.offset);
  }
  state.put(path + "/file", std::move(files));
  state.put(path + "/index", std::move(indices));
  state.put(path + "/offset", std::move(offsets)).incidental = true;
  if (values.empty()) return;
  state.put(path + "/size", std::move(sizes));
  state.put(path + "/bytes", std::move(values));
}

std::vector<RecordRef> restore_places(const State& state, const std::string& path,
                                      const Dataset& dataset) {
  const auto files = state.vector<uint32_t>(path + "/file");
  const auto indices = state.vector<int64_t>(path + "/index");
  const auto offsets = state.vector<int64_t>(path + "/offset");
  if (indices.size() != files.size() || offsets.size() != files.size()) {
    throw Error("the snapshot's lists under {} differ in length", path);
  }
  std::vector<RecordRef> records;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i] >= dataset.names().size() || std::min(indices[i], offsets[i]) < 0 ||
        std::max(indices[i], offsets[i]) > kEndOfFile) {
      throw Error("the snapshot's {} names a record that this dataset cannot have", path);
    }
    records.push_back({{files[i], indices[i], offsets[i]}});
  }
  if (!state.entries().contains(path + "/bytes")) return records;
  std::vector<uint32_t> sizes(records.size());
  state.read_into<uint32_t>(path + "/size", sizes, {std::ssize(sizes)});
  Bytes values = state.at(path + "/bytes").bytes;
  for (size_t i = 0; i < records.size(); ++i) {
    if (sizes[i] > values.size()) throw Error("the snapshot's {}/bytes is too short", path);
    records[i].by_value = sizes[i] > 0;
    append(records[i].bytes, values.first(sizes[i]));
    values = values.subspan(sizes[i]);
  }
  return records;
}

}  // namespace trainback
