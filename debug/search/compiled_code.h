// Looking into compiled code changes its bits. So a replay runs it unobserved and is verified, and
// a second replay runs it uncompiled, to observe it.
#pragma once

#include "debug/search/replay_function.h"

namespace trainback::debug {

// A replay function that adds to each verified replay what its probes missed in compiled code.
ReplayFunction seeing_into_compiled_code(ReplayFunction replay, Notify notify);

}  // namespace trainback::debug
