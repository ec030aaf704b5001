// A run's steps in another process: the user's own program, or this command where the run crashed.
#pragma once

#include "tools/program.h"

namespace trainback {

// Has the program train the run, whatever folder it names itself.
Outcome record_in_program(const RunFolder& run, const Program& program,
                          std::optional<int64_t> until);

// Of `base`, only `debug` and `any_folder` count.
Rerun rerun_in_program(const Recording& run, const Program& program, const ReplayOptions& options,
                       Assignment base = {});

}  // namespace trainback
