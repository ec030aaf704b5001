// What every C++ program tells its session, and where its notices go unless it takes them itself.
#pragma once

#include "replay/program_session.h"

namespace trainback {

Notify or_standard_error(Notify notify);

// Adds the process's command line and a hash of its executable to `options`.
ProgramOptions with_this_process(ProgramOptions options);

void tell_environment_changes(ProgramSession& session, const Notify& notify);

}  // namespace trainback
