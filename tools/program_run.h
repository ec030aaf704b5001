// A run that the user's own program recorded, and that only that program can step.
#pragma once

#include "snapshot/run_folder.h"
#include "tools/program.h"

namespace trainback {

// Whether the program is to step the run. Throws if the run needs one and there is none, or the
// other way round.
bool needs_program(const RunFolder& run, const Program& program);

// Of `wanted`, only `from`, `to` and `debug` count.
Outcome replay_in_program(const RunFolder& run, const Program& program, Assignment wanted);

// The state at a step, with the outcome of getting there. Throws if that was not exact.
std::pair<Outcome, State> state_from_program(const RunFolder& run, const Program& program,
                                             int64_t step);

}  // namespace trainback
