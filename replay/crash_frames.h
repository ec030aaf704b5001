// Leaves where a process crashed, as bare addresses. Naming them takes memory and locks that a
// crashed process cannot trust, so that is left to the command that started it.
#pragma once

#include "snapshot/files.h"

namespace trainback {

// From now on, a fault writes one line with the stack's addresses in hexadecimal, innermost first,
// and then a copy of /proc/self/maps. The handler that was there before runs next.
void leave_frames_on_crash(const Path& file);

}  // namespace trainback
