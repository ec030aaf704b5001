// What `diff` and `bisect` have in common.
#pragma once

#include "tools/stepper.h"

namespace trainback {

Result diff_result(const Snapshot& a, const Snapshot& b);

// `most_listed` limits the entries in the text.
Result bisect_result(const Recording& a, const Recording& b, Stepper stepper, size_t most_listed);

}  // namespace trainback
