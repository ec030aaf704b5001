#include "replay/verify/launches.h"

#include <fmt/core.h>
#include <fmt/ranges.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "replay/privacy/masking.h"
#include "replay/verify/record_facts.h"

namespace trainback {
namespace {

constexpr size_t kPackagesListed = 8;
// The processors, and the variables with which a library takes another one's instructions.
constexpr std::array<std::string_view, 5> kProcessorFacts{"cpu", "gpu", "ATEN_CPU_CAPABILITY",
                                                          "MKL_CBWR", "ONEDNN_MAX_CPU_ISA"};

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown";
}

// A file that only one launch has is no difference: the other may not have imported it yet.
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

std::vector<std::string> describe_edits(const Launch& a, const Launch& b,
                                        std::string_view wording) {
  std::vector<std::string> lines = differing_sources(a, b);
  // Bundles and runs of the first release have no argument hashes.
  if (!a.argument_hashes.empty() && !b.argument_hashes.empty() &&
      a.argument_hashes != b.argument_hashes) {
    const std::string in_a = a.environment.command.value_or("");
    const std::string in_b = b.environment.command.value_or("");
    lines.push_back(in_a == in_b ? fmt::format("a masked argument of `{}` differs", in_a)
                                 : fmt::format(fmt::runtime(wording), "the command",
                                               "`" + in_a + "`", "`" + in_b + "`"));
  }
  return lines;
}

std::vector<std::string> describe_differences(const Launch& a, const Launch& b,
                                              std::string_view wording) {
  std::vector<std::string> lines = describe_edits(a, b, wording);
  const auto add = [&](const std::vector<std::string>& more) {
    for (const std::string& line : more) {
      if (std::ranges::count(lines, line) == 0) lines.push_back(line);
    }
  };
  if (const auto& in_a = a.environment.git_commit, &in_b = b.environment.git_commit;
      in_a && in_b && in_a != in_b) {
    lines.push_back(fmt::format(fmt::runtime(wording), "the git commit", *in_a, *in_b));
  }
  add(differing_environments(a.environment, b.environment, wording));
  add(differing_packages(a, b, wording));
  return lines;
}

std::string_view version() { return TRAINBACK_VERSION; }

Facts describe_machine() {
  utsname system{};
  ::uname(&system);
  return {{"trainback", std::string(version())},
          {"compiler", __VERSION__},
          {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
          {"cpu", processor_name()}};
}

std::vector<std::string> differing_facts(const Facts& a, const Facts& b, std::string_view wording) {
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (const auto& [fact, value] : a) values[fact].first = value;
  for (const auto& [fact, value] : b) values[fact].second = value;
  const auto shown = [](const std::string& value) { return value.empty() ? "not set" : value; };
  std::vector<std::string> lines;
  for (const auto& [fact, both] : values) {
    if (both.first == both.second) continue;
    // A masked value says only that the variable was set.
    if (both.first == kMasked ? !both.second.empty()
                              : both.second == kMasked && !both.first.empty())
      continue;
    lines.push_back(
        fmt::format(fmt::runtime(wording), fact, shown(both.first), shown(both.second)));
  }
  return lines;
}

std::vector<std::string> differing_processors(const Environment& a, const Environment& b,
                                              std::string_view wording) {
  const auto processor_of = [](Facts facts) {
    std::erase_if(facts, [](const auto& fact) {
      return std::ranges::count(kProcessorFacts, fact.first) == 0;
    });
    return facts;
  };
  return differing_facts(processor_of(a.facts), processor_of(b.facts), wording);
}

std::vector<std::string> differing_environments(const Environment& a, const Environment& b,
                                                std::string_view wording) {
  // Two runs of `trainback record` draw their own hash seeds, as two plain runs would.
  const auto has_drawn_seed = [](const Environment& it) {
    return made_by_record(it) && it.hash_seed == hash_seed_from(it.facts.at(kRecordFact));
  };
  const bool both_drew_seeds = has_drawn_seed(a) && has_drawn_seed(b);
  const auto relevant = [&](Environment environment) {
    // These say how a run was started, and do not by themselves change its bits.
    environment.folder = environment.command = environment.git_commit = std::nullopt;
    environment.facts.erase("system");
    environment.facts.erase(kRecordFact);
    environment.facts.erase(kLocalProcessesFact);
    if (both_drew_seeds) {
      environment.hash_seed.reset();
      environment.facts.erase("PYTHONHASHSEED");
    }
    return to_facts(environment);
  };
  return differing_facts(relevant(a), relevant(b), wording);
}

}  // namespace trainback
