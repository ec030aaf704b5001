// The names in a run folder, and its two small files.
#pragma once

#include <optional>
#include <string_view>

#include "snapshot/run/run_folder.h"

namespace trainback::internal {

inline constexpr std::string_view kInfoName = "run.info";
inline constexpr std::string_view kRunFileName = "run.toml";
inline constexpr std::string_view kFailureName = "failure.info";
inline constexpr std::string_view kJournalName = "journal.mdb";
inline constexpr std::string_view kLockName = "writer.lock";
inline constexpr std::string_view kMarkerName = "step.marker";
inline constexpr std::string_view kFailingBatchName = "failing-batch.tbs";
inline constexpr std::string_view kRewoundStateName = "rewound.tbs";
inline constexpr std::string_view kBookmarkName = "bookmark.tbs";
inline constexpr std::string_view kSnapshotsName = "snapshots";
inline constexpr std::string_view kPastFailuresName = "failures";
inline constexpr std::string_view kReplacedName = "replaced";

// These paths are relative to the run.
Path snapshot_path(int64_t step);
Path pin_path(int64_t step);
Path thinned_path(int64_t step);

std::vector<Path> list_past_failures(const Path& run);         // Their folders, the oldest first.
std::vector<SnapshotListing> list_snapshots(const Path& run);  // Ascending.
std::optional<int64_t> step_of_part(std::string_view file_name);  // For any part but part 0.

// Throws Damage unless the snapshot of that step has that name.
void require_named_for(const Path& file, int64_t step);

RunInfo read_run_info(const Path& path);
void write_run_info(const Path& path, const RunInfo& info);

RecordedFailure read_failure(const Path& path);
void write_failure(const Path& path, const RecordedFailure& recorded);

}  // namespace trainback::internal
