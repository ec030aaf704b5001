// Writes a crashing process's stack as bare addresses. Symbolizing them needs memory and locks that
// a crashed process cannot trust, so the parent does that.
#pragma once

#include "base/files.h"

namespace trainback {

// From now on, a fault writes one line with the stack's addresses in hexadecimal, innermost first,
// and then a copy of /proc/self/maps. The handler that was there before runs next.
void leave_frames_on_crash(const Path& file);

}  // namespace trainback
