// The one process that may change a run. Each change is durable on return, and a crash during one
// leaves what was there before.
#pragma once

#include "snapshot/run_folder.h"

namespace trainback {

class RunWriter {
 public:
  // Starts a run in a folder that holds none, making the folder if need be. `run_file` may be
  // empty.
  static RunWriter create(const Path& path, const RunInfo& info, std::string_view run_file);

  // Throws if another process is writing to it.
  static RunWriter open(const Path& path);

  const RunFolder& folder() const { return folder_; }

  void set_info(const RunInfo& info);
  void set_failure(const RecordedFailure& failure);
  void set_failing_batch(const Snapshot& batch);  // After set_failure(), which drops the last one.
  void clear_failure();

  // Moves what a recording that died left in its marker into the journal and the failure record.
  void absorb_marker(const Notify& notify);
  std::unique_ptr<StepMarker> start_marker(int64_t step);

  Hash128 add_snapshot(const Snapshot& snapshot);  // Returns its digest.
  void remove_snapshot(int64_t step);

  // Moves a damaged journal aside and starts another.
  void write_journal(const JournalPart& part, const Notify& notify);

 private:
  RunWriter(const Path& path, FileLock lock);

  RunFolder folder_;
  FileLock lock_;
};

}  // namespace trainback
