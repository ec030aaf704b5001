#include "replay/record/unchanged_entries.h"

namespace trainback {
namespace {

// Now and then the writer checks the stored chunks after all, so that a damaged one is stored anew
// and does not spoil every later snapshot.
constexpr int64_t kSnapshotsPerCheck = 16;

}  // namespace

std::set<std::string> UnchangedEntries::in(const State& state) const {
  std::set<std::string> paths;
  if (snapshots_ % kSnapshotsPerCheck == 0) return paths;
  for (const auto& [path, before] : saved_) {
    if (!state.entries().contains(path)) continue;
    const Entry& now = state.at(path);
    if (now.owner == before.owner && now.bytes.data() == before.bytes.data() &&
        now.bytes.size() == before.bytes.size()) {
      paths.insert(path);
    }
  }
  return paths;
}

void UnchangedEntries::note_saved(const State& state) {
  ++snapshots_;
  saved_.clear();
  for (const auto& [path, entry] : state.entries()) {
    if (entry.owner && entry.incidental) saved_.emplace(path, entry);
  }
}

}  // namespace trainback
