// Where a program's notices go, unless it takes them itself.
#pragma once

#include <fmt/format.h>

#include <cstdio>

#include "replay/program_session.h"

namespace trainback {

inline Notify or_standard_error(Notify notify) {
  if (notify) return notify;
  return [](const std::string& notice) {
    const std::string quoted = fmt::format("{:?}", notice);  // It may hold a stranger's file names.
    std::fprintf(stderr, "trainback: %s\n", quoted.substr(1, quoted.size() - 2).c_str());
  };
}

inline void tell_environment_changes(ProgramSession& session, const Notify& notify) {
  if (session.recorder() == nullptr) return;  // A replay names them if it diverges.
  for (const std::string& change : session.environment_changes()) notify(change);
}

}  // namespace trainback
