// What each process of a job records of its own failure. It cannot wait for rank 0, which writes
// the run: that may be stuck in a collective until the launcher kills it.
//
// Each start of the job has a folder of its own, so that a later start can take over what an
// earlier one left while its own ranks are writing.
#pragma once

#include "snapshot/run/run_folder.h"

namespace trainback {

// A rank's failure has a message that begins with "rank R: ".
Failure on_rank(int64_t rank, Failure failure);
std::optional<int64_t> rank_of(const Failure& failure);
std::string_view message_without_rank(const Failure& failure);

RecordedFailure recorded_crash(const MarkerContents& marker);

struct RankFiles {
  RankFiles(const Path& job_folder, int64_t rank);

  // Writes the failure first, since the process may be killed while it writes a large batch.
  void write(const RecordedFailure& recorded, const std::optional<State>& its_batch) const;

  Path failure;
  Path batch;
  Path marker;  // A StepMarker's.
};

std::vector<Path> list_job_folders(const Path& run);  // The oldest first.
Path make_job_folder(const Path& run);
void remove_job_folder(const Path& job_folder);  // A rank that writes afterwards gets an error.

struct RankFailure {
  RecordedFailure recorded;
  Path batch;  // There may be no such file.
};

// The failure that explains best why a job ended. Damaged files are passed over.
std::optional<RankFailure> find_failure_of_job(const Path& job_folder);
// The same for the run's last job that had one, with a crash of rank 0, whose marker is the run's.
std::optional<RankFailure> find_rank_failure(const Path& run,
                                             const std::optional<MarkerContents>& first_marker);

}  // namespace trainback
