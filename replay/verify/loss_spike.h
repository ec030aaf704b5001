// Finds from the journal alone where the loss began to rise before a failure.
#pragma once

#include "snapshot/run/recording.h"

namespace trainback {

// The last state before the spike. The recording must have a failure. The recorder keeps the
// snapshot from which this state replays, and `explain` searches from that snapshot.
int64_t state_before_loss_spike(const Recording& recording);

}  // namespace trainback
