#pragma once

#include <string>
#include <vector>

#include "snapshot/files.h"

namespace trainback {

// Names the frames that leave_frames_on_crash() wrote: "step() at loop.cc:42 in my_trainer". It
// reads the crashed program's files, and no others but their debug information on this machine.
std::vector<std::string> name_frames(const Path& frames_file);

}  // namespace trainback
