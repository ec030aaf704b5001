// Detects changed data files before any step reads them. It reads a bounded amount however large
// the files are; the journal's hashes cover the rest.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "replay/verify/replayer.h"
#include "snapshot/run/run_folder.h"

namespace trainback {

std::vector<DataFile> fingerprint_files(const Path& folder, std::span<const std::string> names);

// One line for each file that was added, removed or changed. Only `names` are read, never a path
// that `recorded` brings.
std::vector<std::string> describe_changes(std::span<const DataFile> recorded, const Path& folder,
                                          std::span<const std::string> names);

// Returns the files that may have changed where their hashes do not reach, since they have been
// written or copied, and notes their new times.
std::vector<std::string> renew_times(std::span<DataFile> files, const Path& folder);

// How the data files differ from the recorded ones.
struct DataChanges {
  std::string summary;       // Empty if there are none.
  bool other_files = false;  // Some were added or removed.
};

DataChanges find_data_changes(const RunInfo& recorded, const Path& folder,
                              std::span<const std::string> names);

// A replay with an explicit end is judged on its own steps. Any other replay counts as diverged,
// since the run as a whole has changed, and the batches are searched for the first that differs.
Outcome replay_on_changed_data(const Recording& recording, Steppable& client,
                               const ReplayerOptions& options, const DataChanges& changes,
                               const std::function<Outcome()>& replay);

// Goes through the run's batches from the start without training, and finds the first that is not
// as recorded. The client must be restored before it is used again.
std::optional<Divergence> find_changed_batch(const Recording& run, Steppable& client,
                                             Requests* requests = nullptr,
                                             const std::function<bool()>& has_seen_all = {});

}  // namespace trainback
