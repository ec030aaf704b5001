// Finds and takes out the parts of a Python loop's state that a bundle must not hold. It goes by
// the entry @structure, so it needs no Python, and finds nothing in the state of another client.
#pragma once

#include "replay/privacy/secrets.h"
#include "snapshot/state/state.h"

namespace trainback {

// The paths, on any rank, of the values that may hold the contents of records:
// - in the place in the data, and in a tracked iterable or collection, all but counters, generators
//   and the engine's cursors;
// - in whatever else is tracked, texts and queues of arrays;
// - under `trainback record`, the place in the loops, and one item that stands for all variables.
std::vector<std::string> parts_with_records(const State& state);

// State 0 without those parts. A restore leaves them as the script has made them.
State left_to_script(const State& state, const std::vector<std::string>& parts);

// Stands for a text with a credential. A restore keeps what the script has in that place.
inline constexpr std::string_view kMaskedText = "***masked by trainback***";

struct MaskedState {
  State state;
  std::vector<std::string> paths;  // Of the texts that were masked.
  bool has_other_digest = false;
};

MaskedState with_secrets_masked(const State& state, const Secrets& secrets);

// Without @script, which only restarts read.
State without_script_facts(const State& state);

// Without the values under the key @shortcut. They only save time, and hold records of other steps.
State without_shortcuts(const State& state);

}  // namespace trainback
