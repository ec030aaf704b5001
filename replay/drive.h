// Runs a Steppable through a whole recording or replay.
#pragma once

#include <functional>

#include "replay/recorder.h"
#include "replay/replayer.h"

namespace trainback {

// Called after each step that completes, with the state reached.
using StepObserver = std::function<void(int64_t step, const JournalEntry& entry)>;

// On a failure, the state before the failing step is saved with it.
Outcome drive(Recorder& recorder, Steppable& client, const StepObserver& observe = {});
Outcome drive(Replayer& replayer, Steppable& client, const StepObserver& observe = {});

// Goes through the run's batches from the start without training, and finds the first that is not
// as recorded. The client must be restored before it is used again.
std::optional<Divergence> find_changed_batch(const Recording& run, Steppable& client,
                                             Requests* requests = nullptr);

}  // namespace trainback
