#include "replay/environment.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <fstream>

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

}  // namespace trainback
