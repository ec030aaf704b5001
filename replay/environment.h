#pragma once

#include <map>
#include <string>
#include <string_view>

namespace trainback {

std::string_view version();

// The build and the kind of machine. Runs get shipped, so it names no host, user or variable.
std::map<std::string, std::string> describe_environment();

}  // namespace trainback
