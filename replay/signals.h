#pragma once

#include "replay/session.h"

namespace trainback {

// From the first call on, SIGTERM and SIGINT ask to stop at the end of the step, and SIGUSR1 asks
// for a snapshot there. A second Ctrl-C ends the process at once.
Requests& signal_requests();

}  // namespace trainback
