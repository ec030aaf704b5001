#include "base/spare_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

namespace trainback {
namespace {

constexpr uint64_t kNoLimit = UINT64_MAX;
constexpr uint64_t kAlwaysCopied = uint64_t{16} << 20;  // Copying takes less time than asking.

uint64_t left_of(uint64_t limit, uint64_t used) { return limit - std::min(limit, used); }

// Of a file with lines such as "MemAvailable: 12 kB" or "inactive_file 4096", in bytes.
std::map<std::string, uint64_t> figures_in(const std::filesystem::path& path) {
  std::map<std::string, uint64_t> figures;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string name;
    uint64_t value = 0;
    if (std::istringstream(line) >> name >> value) {
      figures[name] = line.ends_with(" kB") ? value * 1024 : value;
    }
  }
  return figures;
}

uint64_t number_in(const std::filesystem::path& path, uint64_t otherwise) {
  uint64_t value = 0;
  return std::ifstream(path) >> value ? value : otherwise;
}

// A group's use includes its cached files, which the kernel drops before it kills.
uint64_t left_in_group(const std::filesystem::path& group, bool is_v2) {
  const uint64_t limit = is_v2 ? std::min(number_in(group / "memory.max", kNoLimit),
                                          number_in(group / "memory.high", kNoLimit))
                               : number_in(group / "memory.limit_in_bytes", kNoLimit);
  if (limit >= kNoLimit / 4) return kNoLimit;
  auto figures = figures_in(group / "memory.stat");
  const std::string prefix = is_v2 ? "" : "total_";
  const uint64_t cached = figures[prefix + "active_file"] + figures[prefix + "inactive_file"];
  const uint64_t used = number_in(group / (is_v2 ? "memory.current" : "memory.usage_in_bytes"), 0);
  return left_of(limit, left_of(used, cached));
}

// Any group above the process's may have the limit. A container sees its own group as the top one.
uint64_t left_in_groups(const std::filesystem::path& root) {
  uint64_t least = kNoLimit;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && controllers.find("memory") == std::string::npos) continue;
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    least = std::min(least, left_in_group(group, is_v2));
    for (const auto& name : std::filesystem::path(path).relative_path()) {
      least = std::min(least, left_in_group(group /= name, is_v2));
    }
  }
  return least;
}

uint64_t soft_limit(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  const bool is_set = ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return is_set ? limit.rlim_cur : kNoLimit;
}

}  // namespace

uint64_t spare_memory(const std::filesystem::path& root) {
  auto own = figures_in(root / "proc/self/status");
  const uint64_t available =
      figures_in(root / "proc/meminfo").try_emplace("MemAvailable:", kNoLimit).first->second;
  const uint64_t pages_given_back = left_of(own["VmHWM:"], own["VmRSS:"]);
  const uint64_t addresses_given_back = left_of(own["VmPeak:"], own["VmSize:"]);
  return std::min({left_of(std::min(available, left_in_groups(root)), pages_given_back),
                   left_of(soft_limit(RLIMIT_AS), own["VmSize:"] + addresses_given_back),
                   left_of(soft_limit(RLIMIT_DATA), own["VmData:"] + addresses_given_back)});
}

bool has_room_for_copy(uint64_t bytes) {
  return bytes <= kAlwaysCopied || bytes <= spare_memory() / 2;
}

bool limits_address_space() {
  return soft_limit(RLIMIT_AS) != kNoLimit || soft_limit(RLIMIT_DATA) != kNoLimit;
}

}  // namespace trainback
