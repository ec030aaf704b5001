// A replay in another process: the user's own program, or this command where the run crashed.
#pragma once

#include "tools/program.h"

namespace trainback {

// Of `base`, only `debug` and `any_folder` count.
Rerun rerun_in_program(const Recording& run, const Program& program, const ReplayOptions& options,
                       Assignment base = {});

}  // namespace trainback
