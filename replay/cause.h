// Traces a NaN or an infinity back from the step that it failed: to an operation, to the step at
// which the trouble began, and to a record if there is one to blame.
#pragma once

#include "replay/rerun.h"

namespace trainback {

struct Cause {
  RecordedFailure failure;  // With its place, its records and its onset.
  Outcome outcome;          // Of the failing step's replay, with that failure and the explanation.
};

// The state before the loss began to run away, by the journal alone. The onset of the recording's
// failure is not before the snapshot from which that replays.
int64_t state_before_run_up(const Recording& recording);

// The recording must have a failure. A record whose values are finite is blamed only if the run
// gets past the failure without it. The cost is a few replays from the snapshot before the onset.
Cause trace_cause(const Recording& recording, const Rerunner& rerun);

}  // namespace trainback
