// Isolation by the kernel: a mount namespace in which an overlay covers every writable mount.
#pragma once

#include "debug/isolation/child.h"
#include "debug/isolation/scratch.h"

namespace trainback::isolation {

enum class Coverage : uint8_t {
  kComplete,  // The program can change every file that it could before. This needs CAP_SYS_ADMIN.
  kPartial,   // What cannot take an overlay is read-only. A user namespace is enough.
};

// Returns the status from waitpid, or throws Unavailable.
int run_in_overlay(const Invocation& invocation, const Path& shared, Coverage coverage);

}  // namespace trainback::isolation
