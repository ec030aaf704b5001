#include "replay/launches.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "replay/environment.h"

namespace trainback {
namespace {

constexpr size_t kPackagesListed = 8;

std::string fact_of(const Launch& launch, const char* name) {
  return launch.environment.contains(name) ? launch.environment.at(name) : "";
}

// A file that only one has may just not have been imported yet.
std::vector<std::string> differing_sources(const Launch& a, const Launch& b) {
  std::vector<std::string> lines;
  for (const auto& [name, hash] : a.sources) {
    if (b.sources.contains(name) && b.sources.at(name) != hash) lines.push_back(name + " differs");
  }
  return lines;
}

std::vector<std::string> differing_packages(const Launch& a, const Launch& b,
                                            std::string_view wording) {
  if (a.packages.empty() || b.packages.empty()) return {};
  std::vector<std::string> lines = differing_facts(a.packages, b.packages, wording);
  if (lines.size() > kPackagesListed) {
    lines[kPackagesListed] = fmt::format("{} more packages differ", lines.size() - kPackagesListed);
    lines.resize(kPackagesListed + 1);
  }
  return lines;
}

}  // namespace

Launch launch_at(const RunInfo& info, int64_t step) {
  Launch found = info.launches.empty() || info.launches.front().step > 0
                     ? Launch{.environment = info.environment}
                     : info.launches.front();
  for (const Launch& launch : info.launches) {
    if (launch.step <= step) found = launch;
  }
  return found;
}

bool add_launch(RunInfo& info, const Launch& launch, const Facts& source_texts) {
  Launch before = launch_at(info, launch.step);
  before.step = launch.step;
  before.changes.clear();
  if (before == launch && !info.launches.empty()) return false;
  std::erase_if(info.launches, [&](const Launch& other) { return other.step > launch.step; });
  info.launches.push_back(launch);
  info.source_texts.insert(source_texts.begin(), source_texts.end());
  return true;
}

std::vector<int64_t> changed_steps(const RunInfo& info) {
  std::set<int64_t> steps;
  for (const Launch& launch : info.launches) {
    if (!launch.changes.empty()) steps.insert(launch.step);
  }
  return {steps.begin(), steps.end()};
}

std::vector<std::string> differing_settings(Facts a, Facts b, std::string_view wording) {
  std::erase_if(a, [&](const auto& setting) { return !b.contains(setting.first); });
  std::erase_if(b, [&](const auto& setting) { return !a.contains(setting.first); });
  return differing_facts(a, b, wording);
}

std::vector<std::string> describe_differences(const Launch& a, const Launch& b,
                                              std::string_view wording) {
  std::vector<std::string> lines = differing_sources(a, b);
  const auto add = [&](const std::vector<std::string>& more) {
    for (const std::string& line : more) {
      if (std::ranges::count(lines, line) == 0) lines.push_back(line);
    }
  };
  // A bundle, or a run of the first release, has none.
  if (!a.argument_hashes.empty() && !b.argument_hashes.empty() &&
      a.argument_hashes != b.argument_hashes) {
    const std::string in_a = fact_of(a, kCommandFact);
    const std::string in_b = fact_of(b, kCommandFact);
    lines.push_back(in_a == in_b ? fmt::format("a masked argument of `{}` differs", in_a)
                                 : fmt::format(fmt::runtime(wording), "the command",
                                               "`" + in_a + "`", "`" + in_b + "`"));
  }
  if (const std::string in_a = fact_of(a, kCommitFact), in_b = fact_of(b, kCommitFact);
      in_a != in_b && !in_a.empty() && !in_b.empty()) {
    lines.push_back(fmt::format(fmt::runtime(wording), "the git commit", in_a, in_b));
  }
  add(differing_facts(a.environment, b.environment, wording));
  add(differing_packages(a, b, wording));
  return lines;
}

}  // namespace trainback
