// Where a C++ program's notices go unless it takes them itself.
#pragma once

#include <cstdio>

#include "base/error.h"

namespace trainback {

inline Notify or_standard_error(Notify notify) {
  if (notify) return notify;
  return [](const std::string& notice) {
    const std::string quoted = fmt::format("{:?}", notice);  // It may hold a stranger's file names.
    std::fprintf(stderr, "trainback: %s\n", quoted.substr(1, quoted.size() - 2).c_str());
  };
}

}  // namespace trainback
