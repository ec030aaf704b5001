// Finds the first state at which two runs part, and what moved first. It searches their snapshots'
// digests and their journals by halves, and replays only to look at the states that those point to.
#pragma once

#include "replay/rerun.h"

namespace trainback {

struct BisectedRun {
  Recording recording;
  Rerunner rerun;
  std::map<std::string, std::string> settings;  // Those that may change its bits, by key.
  bool portable = false;                        // Its bits are the same in every environment.
};

struct Parting {
  enum class Cause : uint8_t { kConfiguration, kEnvironment, kData, kRng, kArithmetic };

  int64_t step = 0;  // The first state that differs. If none does, the last that both reached.
  std::optional<Cause> cause;  // Empty if none does.
  std::string message;
  // False if a state that was needed could not be replayed. The runs have then parted by `step`,
  // and their journals agree before it, but a state may have differed in a way that those miss.
  bool exact = true;
  std::vector<RecordOrigin> records;     // The one whose bytes differ, where that can be told.
  std::vector<std::string> settings;     // One line for each that differs,
  std::vector<std::string> environment;  // and for each such fact.
  std::vector<std::string> program;      // The same for source files, arguments and packages.
  std::vector<EntryDifference> differences;
  int64_t compared_step = 0;   // Of the differences: `step`, or else the next that both runs saved.
  int64_t lookups = 0;         // What the search cost, in reads of a digest or of the journals,
  int64_t replayed_steps = 0;  // and in steps.
};

std::string_view name_of(Parting::Cause cause);

// Throws if they have no step in common.
Parting bisect(const BisectedRun& a, const BisectedRun& b, const Notify& notify);

}  // namespace trainback
