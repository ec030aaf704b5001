// Traces a NaN or an infinity back from the step that it failed: to an operation, to the step at
// which the trouble began, and to a record if there is one to blame.
#pragma once

#include "debug/search/replay_function.h"

namespace trainback::debug {

struct TracedFailure {
  RecordedFailure failure;  // With the place, the records and the onset filled in.
  Outcome outcome;          // The failing step's replay, with `failure` and the explanation.
};

// The recording must have a failure. A record whose values are finite is blamed only if the run
// gets past the failure without it. The cost is a few replays from the snapshot before the onset.
TracedFailure trace_cause(const Recording& recording, const ReplayFunction& replay);

// For a failure that has come back and singles out no record: replays with parts of the batch, and
// blames the fewest records that fail alike, provided that the rest of the batch gets past it.
void blame_by_subsets(Outcome& outcome, const ReplayFunction& replay, const Notify& notify);

}  // namespace trainback::debug
