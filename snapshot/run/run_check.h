// Finds and repairs damage in a run. A file that a crash left half-written does not count as
// damage.
#pragma once

#include "snapshot/run/run_writer.h"

namespace trainback {

struct DamagedFile {
  Path file;  // Relative to the run.
  std::string message;
};

struct RunCheck {
  std::vector<DamagedFile> damage;
  std::map<int64_t, Hash128> whole;  // The digest of each undamaged snapshot, by step.
};

// Reads every file, changes none, and may run beside the writer. Throws if `path` is no run at all.
RunCheck check_run(const Path& path);

// Restores run.toml, salvages the journal, rebuilds the index from the snapshots, and gives the
// other damaged files names that end in ".damaged". Returns a line for each change.
std::vector<std::string> repair_run(RunWriter& writer);

}  // namespace trainback
