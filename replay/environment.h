#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace trainback {

std::string_view version();

// The build and the kind of machine. Runs get shipped, so it names no host, user or variable.
std::map<std::string, std::string> describe_environment();

// The folder as a program names it. It tells a program's runs apart when one has been moved.
inline constexpr const char* kFolderFact = "folder";
inline constexpr const char* kCommandFact = "command";
inline constexpr const char* kCommitFact = "git commit";
inline constexpr const char* kProcessesFact = "processes";

// One line for each fact that differs and that may change a run's bits. `wording` has three {}: for
// its name, and for its two values.
std::vector<std::string> differing_facts(const std::map<std::string, std::string>& a,
                                         const std::map<std::string, std::string>& b,
                                         std::string_view wording);

}  // namespace trainback
