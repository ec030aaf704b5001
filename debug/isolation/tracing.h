// Isolation that needs no privilege: ptrace stops the program at each system call on a file.
#pragma once

#include "debug/isolation/child.h"
#include "debug/isolation/scratch.h"

namespace trainback::isolation {

// Returns the status from waitpid, or throws Unavailable. Processes that the program leaves behind
// cannot go on without their tracer, and are killed after a second.
int run_traced(Invocation invocation, const Path& shared);

}  // namespace trainback::isolation
