#include "engine/data/order/record_order.h"

#include <algorithm>

#include "snapshot/error.h"

namespace trainback {

void save_places(State& state, const std::string& path, std::span<const RecordRef> records) {
  std::vector<uint32_t> files;
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;
  for (const RecordRef& record : records) {
    files.push_back(record.place.file);
    indices.push_back(record.place.index);
    offsets.push_back(record.place.offset);
  }
  state.put(path + "/file", std::move(files));
  state.put(path + "/index", std::move(indices));
  state.put(path + "/offset", std::move(offsets)).incidental = true;
}

std::vector<RecordRef> restore_places(const State& state, const std::string& path,
                                      const Dataset& dataset) {
  constexpr int64_t kMaxPosition = int64_t{1} << 62;
  const auto files = state.vector<uint32_t>(path + "/file");
  const auto indices = state.vector<int64_t>(path + "/index");
  const auto offsets = state.vector<int64_t>(path + "/offset");
  if (indices.size() != files.size() || offsets.size() != files.size()) {
    throw Error("the snapshot's lists under {} differ in length", path);
  }
  std::vector<RecordRef> records;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i] >= dataset.names().size() || std::min(indices[i], offsets[i]) < 0 ||
        std::max(indices[i], offsets[i]) > kMaxPosition) {
      throw Error("the snapshot's {} names a record that this dataset cannot have", path);
    }
    records.push_back({{files[i], indices[i], offsets[i]}});
  }
  return records;
}

}  // namespace trainback
