#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace trainback::debug {

// Symbolizes the frames that leave_frames_on_crash() wrote: "step() at loop.cc:42 in my_trainer".
// It reads only the crashed program's files and their local debug information.
std::vector<std::string> name_frames(const Path& frames_file);

}  // namespace trainback::debug
