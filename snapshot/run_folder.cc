#include "snapshot/run_folder.h"

#include <algorithm>

#include "snapshot/internal/run_layout.h"

namespace trainback {

RunFolder::RunFolder(Path path) : path_(std::move(path)) {
  if (!path_exists(path_)) throw Error("there is no run at {}: no such folder", path_.string());
  if (!is_folder(path_)) throw Error("{} is a file, and a run is a folder", path_.string());
  if (!holds_run(path_)) {
    throw Error("{} is not a run: it has no {}", path_.string(), internal::kInfoName);
  }
  info_ = internal::read_run_info(path_ / internal::kInfoName);
}

bool RunFolder::holds_run(const Path& path) { return path_exists(path / internal::kInfoName); }

Path RunFolder::run_file() const { return path_ / internal::kRunFileName; }

Journal RunFolder::journal() const { return Journal(path_ / internal::kJournalName); }

std::optional<RecordedFailure> RunFolder::failure() const {
  if (const auto left = marker(); left && left->signal != 0) {
    RecordedFailure crash{crash_failure(left->signal, left->records), left->entry};
    crash.failure.step = left->step;
    return crash;
  }
  const Path file = path_ / internal::kFailureName;
  if (!path_exists(file)) return std::nullopt;
  return internal::read_failure(file);
}

std::optional<Snapshot> RunFolder::failing_batch() const {
  const Path file = path_ / internal::kFailingBatchName;
  if (!path_exists(file)) return std::nullopt;
  return read_snapshot(file);
}

std::optional<MarkerContents> RunFolder::marker() const {
  return read_marker(path_ / internal::kMarkerName);
}

std::vector<SnapshotListing> RunFolder::snapshots() const {
  std::vector<SnapshotListing> found;
  for (const std::string& name : list_folder(path_ / internal::kSnapshotsName)) {
    const auto step = internal::step_of_snapshot(name);
    if (!step) continue;
    const Path relative = internal::snapshot_path(*step);
    std::error_code gone;  // The writer may thin it out at any moment.
    const uint64_t bytes = std::filesystem::file_size(path_ / relative, gone);
    if (!gone) found.push_back({*step, relative, bytes});
  }
  std::ranges::sort(found, {}, &SnapshotListing::step);
  return found;
}

std::optional<Snapshot> RunFolder::load_nearest(int64_t step, const Notify& notify) const {
  const std::vector<SnapshotListing> listed = snapshots();
  for (auto candidate = listed.rbegin(); candidate != listed.rend(); ++candidate) {
    if (candidate->step > step) continue;
    const Path file = path_ / candidate->path;
    try {
      Snapshot snapshot = read_snapshot(file);
      if (snapshot.step == candidate->step) return snapshot;
      throw Damage("{} is misnamed: it holds state {}", file.string(), snapshot.step);
    } catch (const Damage& damage) {
      if (notify) notify(fmt::format("{}; looking for an earlier snapshot", damage.what()));
    } catch (const Error&) {
      if (path_exists(file)) throw;
    }
  }
  return std::nullopt;
}

}  // namespace trainback
