// Finds the first state at which two runs differ, and the cause. A binary search over their
// snapshots' digests and their journals narrows it down, so that only a few steps are replayed.
#pragma once

#include "debug/search/first_operator.h"
#include "debug/search/replay_function.h"

namespace trainback::debug {

struct BisectedRun {
  Recording recording;
  ReplayFunction replay;
  // The settings that may change the run's bits, by key.
  std::map<std::string, std::string> settings;
  bool portable = false;  // The run's bits are the same in every environment.
  bool may_list_operators = false;
};

struct BisectResult {
  enum class Cause : uint8_t { kConfiguration, kEnvironment, kData, kRng, kArithmetic };

  int64_t step = 0;  // The first state that differs, or else the last that both runs reached.
  std::optional<Cause> cause;  // Empty if no state differs.
  std::string message;
  bool same_length = false;  // The two runs end at the same state.
  // False if a needed state could not be replayed. The runs then differ by `step` at the latest.
  // Their journals agree before it, but an earlier state may differ in a way that journals miss.
  bool exact = true;
  std::vector<RecordOrigin> records;     // The record whose bytes differ, if it can be identified.
  std::vector<std::string> settings;     // One line for each setting that differs.
  std::vector<std::string> environment;  // The same for the environment's facts.
  std::vector<std::string> program;      // The same for source files, arguments and packages.
  std::optional<FirstOperator> first_operator;  // If only the step's result differs.
  std::vector<EntryDifference> differences;
  // The state that `differences` are of: `step`, or else the next that both runs saved.
  int64_t compared_step = 0;
  int64_t lookups = 0;         // How often the search read a digest or the journals.
  int64_t replayed_steps = 0;  // How many steps the search replayed.
};

std::string_view name_of(BisectResult::Cause cause);

// Throws if they have no step in common.
BisectResult find_first_difference(const BisectedRun& a, const BisectedRun& b,
                                   const Notify& notify);

}  // namespace trainback::debug
