// A run on disk, for reading. Nothing here changes a byte of it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "snapshot/error.h"
#include "snapshot/failure.h"
#include "snapshot/journal.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/step_marker.h"

namespace trainback {

struct DataFile {
  std::string name;
  uint64_t bytes = 0;
  uint64_t hashed_bytes = 0;  // Below `bytes`, the hash covers evenly spaced blocks only.
  Hash128 hash;

  bool operator==(const DataFile&) const = default;
};

using Facts = std::map<std::string, std::string>;

// A process that recorded the run, from `step` on. One that is like the one before has no record.
struct Launch {
  int64_t step = 0;
  Facts environment;
  std::vector<uint64_t> argument_hashes;  // Of its command's words, which the fact has masked.
  Facts settings;  // Of the program's objects as it built them, such as a learning rate.
  Facts packages;  // The installed versions.
  Facts sources;   // The hash of each of the program's source files, and of its uncommitted diff.
  // How it departed from the recording. If it did, no replay is judged across `step`.
  std::vector<std::string> changes;

  bool operator==(const Launch&) const = default;
};

struct RunInfo {
  std::string client;  // What recorded the run.
  Facts environment;   // Of its first launch, with where a fork came from.
  std::string data_folder;
  std::vector<DataFile> data_files;
  std::string run_file;          // What run.toml must hold. RunWriter::create() sets it.
  std::vector<Launch> launches;  // By ascending step. The first release recorded none.
  Facts source_texts;            // By their hashes in the launches.
};

struct RecordedFailure {
  Failure failure;
  JournalEntry entry;  // As much as the failing step got to fill in.
  // The first step that had a part in it, if that is known. The state there is the last good one.
  std::optional<int64_t> onset;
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
  std::optional<RecordedFailure> failure() const;  // A crash that left only its marker included.
  std::optional<Snapshot> failing_batch() const;   // If the failing step's batch was kept.
  std::vector<PastFailure> past_failures() const;  // The oldest first. Damaged ones are left out.
  std::optional<MarkerContents> marker() const;    // If a recording died, or is under way.
  std::vector<SnapshotListing> snapshots() const;  // Ascending.

  bool is_pinned(int64_t step) const;
  Path snapshot_file(int64_t step) const;  // Where it is, or would be.

  // The newest whole snapshot at or before `step`. Damaged ones are reported and passed over.
  std::optional<Snapshot> load_nearest(int64_t step, const Notify& notify) const;

 private:
  friend class RunWriter;

  Path path_;
  Path failure_folder_;  // The run's own, or that of a past failure.
  RunInfo info_;
};

// A pinned snapshot is never thinned out. Needs no lock, so it works beside the run's writer.
void set_pinned(const RunFolder& run, int64_t step, bool pinned);

}  // namespace trainback
