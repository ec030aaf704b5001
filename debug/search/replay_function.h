// Replaying one recording, as a function. A search that replays several times is written against
// this, so it does not know who runs the steps.
#pragma once

#include <functional>

#include "replay/verify/replayer.h"

namespace trainback::debug {

// Throws Error if it cannot replay at all.
using ReplayFunction = std::function<ReplayOutput(const ReplayerOptions& options)>;

// A state, from its snapshot or by replay. Throws if the replay does not reach it exactly.
Snapshot state_at(const Recording& recording, const ReplayFunction& replay, int64_t step,
                  const Notify& notify);

}  // namespace trainback::debug
