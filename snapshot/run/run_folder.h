// A run on disk, for reading. Nothing here changes a byte of it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "snapshot/file/snapshot_file.h"
#include "snapshot/journal/journal.h"
#include "snapshot/journal/step_marker.h"
#include "snapshot/run/run_info.h"
#include "snapshot/state/failure.h"

namespace trainback {

struct RecordedFailure {
  Failure failure;
  JournalEntry entry;  // As much as the failing step got to fill in.
  // The first step that contributed to the failure, if known. The state there is the last good one.
  std::optional<int64_t> onset;
  // The credentials and masked arguments in the failure's texts, which bundles and reports mask.
  std::vector<std::string> quoted;
};

// A failure that the run has got past, or that a later one has replaced.
struct PastFailure {
  Path path;  // Relative to the run. Recording::open() takes it, to replay that failure.
  RecordedFailure recorded;
};

struct SnapshotListing {
  int64_t step = 0;
  Path path;  // Relative to the run.
  uint64_t bytes = 0;
  bool pinned = false;
};

class RunFolder {
 public:
  // Throws if `path` holds no run.
  explicit RunFolder(Path path);
  static bool holds_run(const Path& path);

  // The run as it stood at a past failure, if `path` is that of one.
  static std::optional<RunFolder> at_past_failure(const Path& path);

  const Path& path() const { return path_; }
  const RunInfo& info() const { return info_; }
  Path run_file() const;  // Only the engine's runs have one. Throws Damage if it was changed.
  Journal journal() const;
  std::optional<RecordedFailure> failure() const;  // Includes a crash that left only its marker.
  std::optional<Snapshot> failing_batch() const;   // If the failing step's batch was kept.
  std::vector<PastFailure> past_failures() const;  // The oldest first. Damaged ones are left out.
  std::optional<MarkerContents> marker() const;    // If a recording died, or is under way.
  std::vector<SnapshotListing> snapshots() const;  // Ascending.

  bool is_pinned(int64_t step) const;
  Path snapshot_file(int64_t step) const;  // Where it is, or would be.
  Path rewound_state_file() const;

  // The newest whole snapshot at or before `step`. Damaged ones are reported and passed over.
  std::optional<Snapshot> load_nearest(int64_t step, const Notify& notify,
                                       const SnapshotLoader& load = read_snapshot) const;

 private:
  friend class RunWriter;

  Path path_;
  Path failure_folder_;  // The run's own, or that of a past failure.
  RunInfo info_;
};

// A pinned snapshot is never thinned out. Needs no lock, so it works beside the run's writer.
void set_pinned(const RunFolder& run, int64_t step, bool pinned);

}  // namespace trainback
