// Starts a new run from a state of another. The new run stands without its parent.
#pragma once

#include "replay/recording.h"
#include "replay/skips.h"

namespace trainback {

struct Fork {
  Snapshot start;
  Hash128 parent_digest;  // Of the parent's state at that step.
  RunInfo info;           // The parent's, unless the data has changed.
  std::string run_file;
  // As the user gave them. They are for people to read, unless a program is to obey the skips.
  std::vector<std::string> changes;
  std::vector<std::string> skip_records;
  std::vector<std::string> skip_steps;
};

// Writes the state, and the parent's journal up to there. Where it came from is told by
// the facts of its environment that start with "fork.". Returns the state's digest.
Hash128 write_fork(const Recording& parent, Fork fork, const Path& folder, const Notify& notify);

bool is_fork(const RunInfo& info);

// What a program's run has been told to skip, by its own fork and by those before it.
Skips skips_of(const RunInfo& info);

}  // namespace trainback
