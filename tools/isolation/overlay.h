// Isolation by the kernel: a mount namespace in which an overlay covers every writable mount.
#pragma once

#include "tools/isolation/child.h"
#include "tools/isolation/scratch.h"

namespace trainback::isolation {

enum class Coverage : uint8_t {
  kComplete,  // The program can do to its files all that it could. That takes CAP_SYS_ADMIN.
  kPartial,   // What takes no overlay is read-only, and a user namespace will do.
};

// Returns the status from waitpid, or throws Unavailable.
int run_in_overlay(const Invocation& invocation, const Path& shared, Coverage coverage);

}  // namespace trainback::isolation
