#include "replay/environment.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <fstream>

#include "replay/masking.h"

namespace trainback {
namespace {

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown";
}

// Facts that say how a run was started, and do not by themselves change its bits.
bool is_circumstance(const std::string& fact) {
  return fact == kFolderFact || fact == kCommandFact || fact == kCommitFact || fact == "system" ||
         fact.starts_with("fork.");
}

}  // namespace

std::string_view version() { return TRAINBACK_VERSION; }

std::map<std::string, std::string> describe_environment() {
  utsname system{};
  ::uname(&system);
  return {{"trainback", std::string(version())},
          {"compiler", __VERSION__},
          {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
          {"cpu", processor_name()}};
}

std::vector<std::string> differing_facts(const std::map<std::string, std::string>& a,
                                         const std::map<std::string, std::string>& b,
                                         std::string_view wording) {
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (const auto& [fact, value] : a) values[fact].first = value;
  for (const auto& [fact, value] : b) values[fact].second = value;
  const auto shown = [](const std::string& value) { return value.empty() ? "not set" : value; };
  std::vector<std::string> lines;
  for (const auto& [fact, both] : values) {
    if (both.first == both.second || is_circumstance(fact)) continue;
    // A bundle knows only that such a variable was set.
    if (both.first == kMasked ? !both.second.empty()
                              : both.second == kMasked && !both.first.empty())
      continue;
    lines.push_back(
        fmt::format(fmt::runtime(wording), fact, shown(both.first), shown(both.second)));
  }
  return lines;
}

}  // namespace trainback
