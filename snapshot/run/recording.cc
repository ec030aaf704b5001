#include "snapshot/run/recording.h"

#include "base/bucket.h"
#include "snapshot/run/run_writer.h"

#include <algorithm>
#include <utility>

namespace trainback {
namespace {

constexpr int64_t kWindowSteps = 2048;

template <class Value>
void copy_range(const std::map<int64_t, Value>& from, int64_t first, int64_t end,
                std::map<int64_t, Value>& to) {
  for (auto at = from.lower_bound(first); at != from.end() && at->first < end; ++at) {
    to[at->first] = at->second;
  }
}

}  // namespace

Recording Recording::open(const Path& path) {
  if (path_exists(path) && !is_folder(path)) return Recording(read_bundle(path), path);
  std::optional<RunFolder> past = RunFolder::at_past_failure(path);
  if (!past) return RunFolder(path);
  if (path_exists(path / kReplacedBundleName)) return open(path / kReplacedBundleName);
  Recording run(*past);
  run.path_ = path;
  return run;
}

std::optional<Recording> Recording::at_past_failure(int64_t step) const {
  if (!folder_) return std::nullopt;
  const std::vector<PastFailure> all = folder_->past_failures();
  for (auto past = all.rbegin(); past != all.rend(); ++past) {
    if (past->recorded.failure.step == step) return open(folder_->path() / past->path);
  }
  return std::nullopt;
}

Recording Recording::despite_damage(RunFolder run, const Notify& notify) {
  std::optional<RecordedFailure> failure;
  try {
    failure = run.failure();
  } catch (const Damage& damage) {
    notify(damage.what());
  }
  return {std::move(run), std::move(failure)};
}

Recording::Recording(const RunFolder& run) : Recording(run, run.failure()) {}

Recording::Recording(RunFolder run, std::optional<RecordedFailure> failure)
    : path_(run.path()), failure_(std::move(failure)), marker_(run.marker()) {
  for (const SnapshotListing& listed : run.snapshots()) saved_.push_back(listed.step);
  folder_ = std::move(run);
}

Recording::Recording(Bundle bundle, Path path)
    : path_(std::move(path)),
      bundle_(std::make_shared<const Bundle>(std::move(bundle))),
      failure_(bundle_->failure),
      saved_{bundle_->start.step} {}

int64_t Recording::end() const {
  if (bundle_) return bundle_->end;
  if (failure_) return failure_->failure.step;
  const int64_t end = std::max(saved_.empty() ? 0 : saved_.back(), marker_ ? marker_->step : 0);
  try {
    return std::max(end, folder_->journal().end());
  } catch (const Damage&) {
    return end;  // journal() reports the damage.
  }
}

bool Recording::was_cut_short(int64_t step) const {
  return marker_ && marker_->under_way && marker_->step == step;
}

bool Recording::crashed() const {
  return failure_ ? failure_->failure.kind == FailureKind::kSignal : was_cut_short(end());
}

int64_t Recording::saved_before(int64_t step) const {
  const auto after = std::ranges::upper_bound(saved_, step);
  return after == saved_.begin() ? first() : *(after - 1);
}

bool Recording::is_saved(int64_t step) const { return std::ranges::binary_search(saved_, step); }

std::optional<Snapshot> Recording::load_nearest(int64_t step, const Notify& notify,
                                                const SnapshotLoader& load) const {
  if (folder_) return folder_->load_nearest(step, notify, load);
  return step >= bundle_->start.step ? std::optional(bundle_->start) : std::nullopt;
}

Snapshot Recording::summary_of(int64_t saved_step) const {
  if (bundle_) return bundle_->start;
  return read_snapshot_summary(folder_->snapshot_file(saved_step));
}

std::optional<Shortcut> Recording::rewound_state() const try {
  if (!folder_ || !failure_ || failure_->entry.update == 0) return std::nullopt;
  const Path file = folder_->rewound_state_file();
  if (!path_exists(file) || read_snapshot_summary(file).step != end()) return std::nullopt;
  return Shortcut{absolute_path(file), end(), true};
} catch (const Damage&) {
  return std::nullopt;  // `verify` reports the damage, and the snapshots lead to the same step.
}

JournalPart Recording::journal(int64_t first, int64_t end, const Notify& notify) const {
  JournalPart part;
  if (bundle_) {
    copy_range(bundle_->journal.steps, first, end, part.steps);
    copy_range(bundle_->journal.digests, first, end, part.digests);
    return part;
  }
  try {
    part = folder_->journal().read(std::max<int64_t>(first, 0), end);
  } catch (const Damage& damage) {
    if (notify && !std::exchange(journal_lost_, true)) notify(damage.what());
  }
  if (marker_) merge_marker(*marker_, first, end, part);
  return part;
}

std::optional<double> Recording::loss_before(int64_t state, const Notify& notify) const {
  const JournalPart part = journal(state - 1, state, notify);
  return part.steps.empty() ? std::nullopt : part.steps.begin()->second.loss;
}

const State* Recording::batch(int64_t step) const {
  return bundle_ && bundle_->batches.contains(step) ? &bundle_->batches.at(step) : nullptr;
}

const JournalPart& JournalWindow::around(const Recording& run, int64_t step, const Notify& notify) {
  const int64_t start = step / kWindowSteps * kWindowSteps;
  if (std::exchange(start_, start) != start) {
    part_ = run.journal(start, std::min(start, kEndless - kWindowSteps) + kWindowSteps, notify);
  }
  return part_;
}

const JournalEntry* JournalWindow::entry(const Recording& run, int64_t step, const Notify& notify) {
  const auto& steps = around(run, step, notify).steps;
  const auto place = steps.find(step);
  return place == steps.end() ? nullptr : &place->second;
}

}  // namespace trainback
