// Finds what is damaged in a run, and mends what can be mended. What a crash left half-written is
// no damage.
#pragma once

#include "snapshot/run_writer.h"

namespace trainback {

struct Finding {
  Path file;  // Relative to the run.
  std::string message;
};

struct RunCheck {
  std::vector<Finding> damage;
  std::map<int64_t, Hash128> whole;  // The digest of each snapshot that is.
};

// Reads every file, changes none, and may run beside the writer. Throws if `path` is no run at all.
RunCheck check_run(const Path& path);

// Restores run.toml, salvages the journal, rebuilds the index from the snapshots, and gives the
// other damaged files names that end in ".damaged". Returns a line for each change.
std::vector<std::string> repair_run(RunWriter& writer);

}  // namespace trainback
