#include "snapshot/run/run_folder.h"

#include "base/working_copy.h"
#include "snapshot/run/internal/run_layout.h"
#include "snapshot/run/rank_failures.h"

namespace trainback {
namespace {

// The run's writer may remove it at any moment.
template <class Content>
std::optional<Content> read_if_there(const Path& file, Content (*read)(const Path&)) {
  try {
    if (path_exists(file)) return read(file);
  } catch (const Error&) {
    if (path_exists(file)) throw;
  }
  return std::nullopt;
}

}  // namespace

RunFolder::RunFolder(Path path) : path_(std::move(path)), failure_folder_(path_) {
  if (!path_exists(path_)) throw Error("there is no run at {}: no such folder", path_.string());
  if (!is_folder(path_)) throw Error("{} is a file, and a run is a folder", path_.string());
  if (!holds_run(path_)) {
    throw Error("{} is not a run: it has no {}", path_.string(), internal::kInfoName);
  }
  info_ = internal::read_run_info(path_ / internal::kInfoName);
}

bool RunFolder::holds_run(const Path& path) { return path_exists(path / internal::kInfoName); }

std::optional<RunFolder> RunFolder::at_past_failure(const Path& path) {
  const Path whole = is_bucket_url(path)
                         ? (path / "").parent_path()
                         : std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  const Path all = whole.parent_path();
  if (all.filename() != internal::kPastFailuresName || !holds_run(all.parent_path()) ||
      !path_exists(whole / internal::kFailureName)) {
    return std::nullopt;
  }
  RunFolder run(all.parent_path());
  run.failure_folder_ = whole;
  return run;
}

Path RunFolder::run_file() const {
  Path file = path_ / internal::kRunFileName;
  const std::string& recorded = info_.run_file;
  const auto bytes = size_of_file(file);
  if (!recorded.empty() &&
      (bytes != recorded.size() || read_text(file, recorded.size()) != recorded)) {
    throw Damage(
        "{} is {}. `trainback verify --repair` puts it back, and `trainback fork --set` goes on "
        "with other settings",
        file.string(), bytes ? "not as it was recorded" : "missing");
  }
  return file;
}

Journal RunFolder::journal() const { return Journal(path_ / internal::kJournalName); }

std::optional<RecordedFailure> RunFolder::failure() const {
  if (failure_folder_ == path_) {
    const auto left = marker();
    if (auto found = find_rank_failure(path_, left)) return std::move(found->recorded);
    if (left && left->signal != 0) return recorded_crash(*left);
  }
  return read_if_there(failure_folder_ / internal::kFailureName, internal::read_failure);
}

std::optional<Snapshot> RunFolder::failing_batch() const {
  const auto found = failure_folder_ == path_ ? find_rank_failure(path_, marker()) : std::nullopt;
  return read_if_there(found ? found->batch : failure_folder_ / internal::kFailingBatchName,
                       read_snapshot);
}

std::vector<PastFailure> RunFolder::past_failures() const {
  std::vector<PastFailure> found;
  for (const Path& folder : internal::list_past_failures(path_)) {
    try {
      if (auto read =
              read_if_there(path_ / folder / internal::kFailureName, internal::read_failure))
        found.push_back({folder, std::move(*read)});
    } catch (const Damage&) {
      continue;  // `verify` reports the damage.
    }
  }
  return found;
}

std::optional<MarkerContents> RunFolder::marker() const {
  return read_marker(path_ / internal::kMarkerName);
}

std::vector<SnapshotListing> RunFolder::snapshots() const {
  return internal::list_snapshots(path_);
}

bool RunFolder::is_pinned(int64_t step) const {
  return path_exists(path_ / internal::pin_path(step));
}

Path RunFolder::snapshot_file(int64_t step) const { return path_ / internal::snapshot_path(step); }

Path RunFolder::rewound_state_file() const { return path_ / internal::kRewoundStateName; }

std::optional<Snapshot> RunFolder::load_nearest(int64_t step, const Notify& notify,
                                                const SnapshotLoader& load) const {
  const std::vector<SnapshotListing> listed = snapshots();
  for (auto candidate = listed.rbegin(); candidate != listed.rend(); ++candidate) {
    if (candidate->step > step) continue;
    const Path file = path_ / candidate->path;
    try {
      // Whole, since other ranks may read it too.
      if (const auto copy = WorkingCopy::find(file)) copy->fill(file, 0, UINT64_MAX);
      Snapshot snapshot = load(file);
      internal::require_named_for(file, snapshot.step);
      return snapshot;
    } catch (const Damage& damage) {
      if (notify) notify(fmt::format("{}; looking for an earlier snapshot", damage.what()));
    } catch (const Error&) {
      if (path_exists(file)) throw;
    }
  }
  return std::nullopt;
}

void set_pinned(const RunFolder& run, int64_t step, bool pinned) {
  const Path pin = run.path() / internal::pin_path(step);
  if (pinned) write_file(pin, {});
  // Check for the file only now, since the writer may have just thinned it out.
  const bool saved = path_exists(run.snapshot_file(step));
  if (!pinned || !saved) remove_file(pin);
  if (!saved) {
    throw Error("{} has no snapshot of state {}; `trainback inspect` lists those that it has",
                run.path().string(), step);
  }
}

}  // namespace trainback
