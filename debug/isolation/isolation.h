// Runs a program so that it reads back what it writes, and none of that reaches the real files.
// It guards against a script that does what it always does, not against one that seeks a way out.
#pragma once

#include "debug/isolation/child.h"
#include "debug/isolation/scratch.h"

namespace trainback::isolation {

// If this variable is "overlay" or "ptrace", only that mechanism is tried.
inline constexpr const char* kIsolationVariable = "TRAINBACK_ISOLATION";

// Uses the first mechanism that this system allows, and returns the status from waitpid. If there
// is none, throws without starting the program. Writes to the `shared` folder are real. A debugger
// traces the program itself, which rules out ptrace.
int run_isolated(const Invocation& invocation, const Path& shared, bool is_debugger);

}  // namespace trainback::isolation
