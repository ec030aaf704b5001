// Runs a program so that it reads back what it writes, and none of that reaches the real files.
// It guards against a script that does what it always does, not against one that seeks a way out.
#pragma once

#include "tools/isolation/child.h"
#include "tools/isolation/scratch.h"

namespace trainback::isolation {

// Set to "overlay" or "ptrace", it allows only that way.
inline constexpr const char* kIsolationVariable = "TRAINBACK_ISOLATION";

// Takes the first way that this system allows, and returns the status from waitpid. If there is
// none, it throws without having started the program. Writes to the `shared` folder are real.
// A debugger traces the program itself, which rules out a second tracer.
int run_isolated(const Invocation& invocation, const Path& shared, bool is_debugger);

}  // namespace trainback::isolation
