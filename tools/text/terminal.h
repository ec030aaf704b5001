// Notes and progress, on standard error.
#pragma once

#include "base/text.h"
#include "debug/runners/options.h"

namespace trainback {

// Prints one line on standard error, with control characters escaped.
void note(const std::string& message);

// Shows a bar on a terminal, and plain lines in a log.
// The bar is erased when the last copy of the observer is destroyed.
StepObserver show_progress(debug::ProgressSource source);

}  // namespace trainback
