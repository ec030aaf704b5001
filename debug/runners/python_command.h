// Finds the script in a command that starts Python, and puts trainback's recorder in front of it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainback::debug {

// The client of every run that a Python script has recorded.
inline constexpr std::string_view kPythonClient = "python";

// Inserts `-m trainback._record` before the script, or before the user's `-m MODULE`. A command
// that has those words already is returned as it is. Throws if it finds no script.
std::vector<std::string> with_recorder(std::vector<std::string> words);

}  // namespace trainback::debug
