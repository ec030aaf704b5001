// Looking into compiled code, or at each of a framework's operators, may change a program's bits.
// So the replay that is verified does neither, and a second one does.
#pragma once

#include "debug/search/replay_function.h"

namespace trainback::debug {

// If the exact replay could not see what was asked for, or where a NaN came from, this adds what
// the second replay finds.
ReplayFunction with_second_look(ReplayFunction replay, Notify notify);

}  // namespace trainback::debug
