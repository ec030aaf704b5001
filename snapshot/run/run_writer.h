// The one process that may change a run. Each change is durable on return, and a crash during one
// leaves what was there before. A run in a bucket is changed in its WorkingCopy, which is folder().
#pragma once

#include "base/working_copy.h"
#include "snapshot/file/snapshot_writer.h"
#include "snapshot/run/run_folder.h"

namespace trainback {

// In a past failure's folder: a bundle of the steps that led to the failure, if the run has since
// replaced those steps.
inline constexpr std::string_view kReplacedBundleName = "stretch.tbk";

class RunWriter {
 public:
  // Starts a run in a folder that holds none, making the folder if need be. `run_file` may be
  // empty.
  static RunWriter create(const Path& path, const RunInfo& info, std::string_view run_file);

  // Throws if another process is writing to it.
  static RunWriter open(const Path& path);

  const RunFolder& folder() const { return folder_; }

  // For a run in a bucket: waits until every change is there.
  void upload();

  void set_info(const RunInfo& info);
  // An earlier failure becomes a past one, unless this is the same again.
  void set_failure(const RecordedFailure& failure);
  void set_failing_batch(const Snapshot& batch);  // After set_failure(), which drops the last one.
  void clear_failure();                           // It becomes a past failure.
  void set_rewound_state(const Snapshot& state);  // See Shortcut. A run has only one.
  void remove_rewound_state();

  // Moves what a recording that died left in its marker, and in its ranks' files, into the journal
  // and the failure record.
  void absorb_marker(const Notify& notify);
  std::unique_ptr<StepMarker> start_marker(int64_t step);

  Hash128 add_snapshot(const Snapshot& snapshot);  // Needs no earlier snapshot. Returns the digest.
  Snapshot add_snapshot(const Snapshot& snapshot, const SnapshotLayout& layout,
                        const AwaitParts& await_parts);
  // From this number on, a new snapshot's parts leave those of one that it replaces whole.
  uint32_t free_part_number(int64_t step) const;
  void set_bookmark(const Snapshot& bookmark);    // From make_bookmark(). A run has only one.
  uint64_t size_of_snapshot(int64_t step) const;  // With all its parts.
  void remove_snapshot(int64_t step);
  // Removes a snapshot when the disk is too full to update the index. An empty file marks the
  // snapshot as thinned out until write_journal() records that.
  void thin_out_snapshot(int64_t step);

  // Rebuilds a damaged journal first.
  void write_journal(const JournalPart& part, const Notify& notify);

  // Copies the steps from `step` on to a journal of their own, and returns its path within the run
  // if there are any.
  std::optional<Path> keep_replaced_steps(int64_t step, const Notify& notify);
  // Ends the run's history at that state: the later snapshots and steps are removed.
  void cut_history(int64_t step, const Notify& notify);

  Path set_aside(const Path& file);  // Gives a damaged file a name that nothing reads.
  void restore_run_file();

 private:
  struct Place;

  RunWriter(const Place& place, FileLock lock);
  void claim();
  void remove_files_of(int64_t step);
  void remove_parts(int64_t step, const std::vector<Path>& kept);

  std::shared_ptr<WorkingCopy> working_copy_;  // Null for a run on a disk.
  RunFolder folder_;
  FileLock lock_;
  std::string token_;
  Journal journal_;
  std::vector<Path> earlier_jobs_;  // The folders that their ranks have left.
};

}  // namespace trainback
