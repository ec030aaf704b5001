// The verdict on a replay whose data files are known not to be the recorded ones.
#pragma once

#include "replay/rerun.h"

namespace trainback {

struct DataChanges {
  std::string summary;       // Empty if there are none.
  bool other_files = false;  // Some were added or removed.
};

DataChanges find_data_changes(const RunInfo& recorded, const Path& folder,
                              std::span<const std::string> names);

// A stretch with an end of its own is judged by itself. Any other replay has diverged, since the
// run as a whole is not what it was: its batches are then searched for the first that differs.
Outcome replay_on_changed_data(const Recording& recording, Steppable& client,
                               const ReplayOptions& options, const DataChanges& changes,
                               const std::function<Outcome()>& replay);

}  // namespace trainback
