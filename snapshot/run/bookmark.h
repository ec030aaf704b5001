// A bookmark is a state from between two steps that is later than the snapshot of the same step: a
// program has since run other code, such as the validation after an epoch. A restart goes on from
// it, so that this code takes effect once. Replay ignores it, and without it a restart is still
// exact. It is stored as its differences from the snapshot.
#pragma once

#include "snapshot/run/run_folder.h"

namespace trainback {

// What RunWriter::set_bookmark() stores for `state`. The run must have a snapshot of `step`.
Snapshot make_bookmark(const RunFolder& run, int64_t step, const State& state);

// The bookmark's whole state, if it extends this snapshot as that now is. Damage is only reported.
std::optional<State> read_bookmark(const RunFolder& run, int64_t step, const State& snapshot,
                                   const Notify& notify);

}  // namespace trainback
