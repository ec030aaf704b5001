// The names in a run folder, and its two small files.
#pragma once

#include <optional>
#include <string_view>

#include "snapshot/run_folder.h"

namespace trainback::internal {

inline constexpr std::string_view kInfoName = "run.info";
inline constexpr std::string_view kRunFileName = "run.toml";
inline constexpr std::string_view kFailureName = "failure.info";
inline constexpr std::string_view kJournalName = "journal.mdb";
inline constexpr std::string_view kLockName = "writer.lock";
inline constexpr std::string_view kMarkerName = "step.marker";
inline constexpr std::string_view kFailingBatchName = "failing-batch.tbs";
inline constexpr std::string_view kSnapshotsName = "snapshots";

Path snapshot_path(int64_t step);  // Relative to the run.
std::optional<int64_t> step_of_snapshot(std::string_view file_name);

RunInfo read_run_info(const Path& path);
void write_run_info(const Path& path, const RunInfo& info);

RecordedFailure read_failure(const Path& path);
void write_failure(const Path& path, const RecordedFailure& recorded);

}  // namespace trainback::internal
