// A run's folder or a bundle, for reading: whatever can be replayed. It is cheap to copy.
#pragma once

#include <memory>

#include "snapshot/run/bundle_file.h"

namespace trainback {

// A state that is none of a run's snapshots, and from which a replay may start.
struct Shortcut {
  Path file;
  int64_t step = 0;
  // It was put together after its step had failed, so only a replay of that failure can vouch for
  // it. Otherwise a verified replay has reached it.
  bool is_rewound = false;
};

class Recording {
 public:
  static Recording open(const Path& path);  // Also takes the folder of a past failure.

  // Opens the run even if its failure record is damaged, and then reports no failure.
  static Recording despite_damage(RunFolder run, const Notify& notify);
  Recording(const RunFolder& run);  // NOLINT(google-explicit-constructor)
  explicit Recording(Bundle bundle, Path path = {});

  const Path& path() const { return path_; }  // Empty for a bundle that is only in memory.

  // One of these is null.
  const RunFolder* folder() const { return folder_ ? &*folder_ : nullptr; }
  const Bundle* bundle() const { return bundle_.get(); }

  const RunInfo& info() const { return bundle_ ? bundle_->info : folder_->info(); }

  // These three are read once, when the recording is opened.
  const std::optional<RecordedFailure>& failure() const { return failure_; }
  const std::optional<MarkerContents>& marker() const { return marker_; }
  const std::vector<int64_t>& saved_steps() const { return saved_; }  // Ascending.

  // The first and the last recorded state. A fork's first state is not 0.
  int64_t first() const { return saved_.empty() ? 0 : saved_.front(); }
  int64_t end() const;

  // Whether the process was killed, or exited, in the middle of this step.
  bool was_cut_short(int64_t step) const;
  bool crashed() const;  // Whether the process died of a fault, or in mid-step.

  // The last saved state at or before a step, or else the first.
  int64_t saved_before(int64_t step) const;
  bool is_saved(int64_t step) const;
  std::optional<Snapshot> load_nearest(int64_t step, const Notify& notify,
                                       const SnapshotLoader& load = read_snapshot) const;
  Snapshot summary_of(int64_t saved_step) const;  // Without the state. Throws Damage.

  std::optional<Shortcut> rewound_state() const;  // The one before the failing step, if it has it.

  // Includes the steps that only the marker holds. A damaged journal reads as empty, and is
  // reported once.
  JournalPart journal(int64_t first, int64_t end, const Notify& notify = {}) const;
  std::optional<double> loss_before(int64_t state, const Notify& notify = {}) const;

  // The run as it stood when that step last failed, if it did and the run has gone on since.
  std::optional<Recording> at_past_failure(int64_t step) const;

  // The batch that a bundle holds for this step in place of the dataset, or null.
  const State* batch(int64_t step) const;
  bool has_batches() const { return bundle_ && !bundle_->batches.empty(); }

 private:
  Recording(RunFolder run, std::optional<RecordedFailure> failure);

  Path path_;
  std::optional<RunFolder> folder_;
  std::shared_ptr<const Bundle> bundle_;
  std::optional<RecordedFailure> failure_;
  std::optional<MarkerContents> marker_;
  std::vector<int64_t> saved_;
  mutable bool journal_lost_ = false;
};

// Reads a recording's journal a stretch at a time, for whoever goes through it step by step.
class JournalWindow {
 public:
  // Both are valid until the next call.
  const JournalPart& around(const Recording& run, int64_t step, const Notify& notify);
  const JournalEntry* entry(const Recording& run, int64_t step, const Notify& notify);

 private:
  JournalPart part_;
  int64_t start_ = -1;
};

}  // namespace trainback
