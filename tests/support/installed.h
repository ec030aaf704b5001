#pragma once

#include "tests/support/program.h"

namespace trainback::testing {

// The path of a program that is on the PATH, or else nothing.
inline std::string find_program(const std::string& name) {
  const std::string found = Program({"sh", "-c", "command -v \"$0\"", name}).wait().out;
  return found.substr(0, found.find('\n'));
}

}  // namespace trainback::testing
