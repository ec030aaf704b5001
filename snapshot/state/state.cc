#include "snapshot/state/state.h"

#include "base/error.h"
#include "snapshot/state/slices.h"

namespace trainback {

Entry& State::add(const std::string& path, Entry entry) {
  if (entry.shape.size() > kMaxRank) {
    throw Error("state entry {} has {} dimensions; the limit is {}", path, entry.shape.size(),
                kMaxRank);
  }
  if (size_in_bytes(entry) != element_count(entry.shape) * size_of(entry.dtype)) {
    throw Error("state entry {} is {} but comes with {} bytes", path,
                describe(entry.dtype, entry.shape), entry.bytes.size());
  }
  const auto [place, added] = entries_.emplace(path, std::move(entry));
  if (!added) throw Error("the state has two entries named {}", path);
  return place->second;
}

const Entry& State::at(const std::string& path) const {
  const auto place = entries_.find(path);
  if (place == entries_.end()) {
    throw Error("the snapshot has no {}; restore it with the settings that made it", path);
  }
  return place->second;
}

int64_t State::count(const std::string& path) const {
  const auto value = scalar<int64_t>(path);
  if (value < 0 || value > int64_t{1} << 62) throw Error("the snapshot's {} is {}", path, value);
  return value;
}

void State::copy_out(const std::string& path, DType dtype, const Shape& shape,
                     std::span<std::byte> to) const {
  const Entry& entry = at(path);
  if (entry.dtype != dtype || entry.shape != shape || entry.bytes.size() != to.size()) {
    throw Error("{} is {} in the snapshot but {} here; restore it with the settings that made it",
                path, describe(entry.dtype, entry.shape), describe(dtype, shape));
  }
  copy_bytes(entry.bytes, to.data());
}

uint64_t State::size_bytes() const {
  uint64_t total = 0;
  for (const auto& [path, entry] : entries_) total += size_in_bytes(entry);
  return total;
}

void State::own_all() {
  for (auto& [path, entry] : entries_) {
    if (entry.owner || entry.remote) continue;
    const auto copy = std::make_shared<const Buffer>(entry.bytes.begin(), entry.bytes.end());
    entry.bytes = *copy;
    entry.owner = copy;
  }
}

}  // namespace trainback
