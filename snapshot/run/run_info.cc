#include "snapshot/run/run_info.h"

#include <fmt/ranges.h>

#include <array>
#include <charconv>
#include <sstream>

#include "base/error.h"

namespace trainback {
namespace {

struct TextFact {
  const char* name;
  std::optional<std::string> Environment::*field;
};
constexpr std::array<TextFact, 5> kTextFacts{{{"folder", &Environment::folder},
                                              {"command", &Environment::command},
                                              {"git commit", &Environment::git_commit},
                                              {"hash seed", &Environment::hash_seed},
                                              {"run file", &Environment::run_file_hash}}};

// Stored with one item on each line, and only if there are items.
struct ListFact {
  const char* name;
  std::vector<std::string> ForkOrigin::*field;
};
constexpr std::array<ListFact, 3> kListFacts{{{"fork.changes", &ForkOrigin::changes},
                                              {"fork.skip_records", &ForkOrigin::skip_records},
                                              {"fork.skip_steps", &ForkOrigin::skip_steps}}};

constexpr const char* kProcessesFact = "processes";
constexpr const char* kForkParentFact = "fork.parent";
constexpr const char* kForkStepFact = "fork.step";
constexpr const char* kForkDigestFact = "fork.digest";

std::optional<int64_t> count_fact(const Facts& facts, const char* name) {
  if (!facts.contains(name)) return std::nullopt;
  const std::string& text = facts.at(name);
  const char* end = text.data() + text.size();
  int64_t value = -1;
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0) {
    throw Damage("its fact \"{}\" is not a whole number", name);
  }
  return value;
}

}  // namespace

Facts to_facts(const Environment& environment, const std::optional<ForkOrigin>& fork) {
  Facts facts = environment.facts;
  for (const auto& [name, field] : kTextFacts) {
    if (environment.*field) facts[name] = *(environment.*field);
  }
  if (environment.processes) facts[kProcessesFact] = std::to_string(*environment.processes);
  if (!fork) return facts;
  facts[kForkParentFact] = fork->parent;
  facts[kForkStepFact] = std::to_string(fork->step);
  facts[kForkDigestFact] = fork->digest;
  for (const auto& [name, field] : kListFacts) {
    const std::vector<std::string>& items = (*fork).*field;
    if (!items.empty()) facts[name] = fmt::format("{}", fmt::join(items, "\n"));
  }
  return facts;
}

Environment environment_from(Facts facts) {
  Environment environment{.processes = count_fact(facts, kProcessesFact)};
  facts.erase(kProcessesFact);
  for (const auto& [name, field] : kTextFacts) {
    if (auto fact = facts.extract(name)) environment.*field = std::move(fact.mapped());
  }
  std::erase_if(facts, [](const auto& fact) { return fact.first.starts_with("fork."); });
  environment.facts = std::move(facts);
  return environment;
}

std::optional<ForkOrigin> fork_from(const Facts& facts) {
  const std::optional<int64_t> step = count_fact(facts, kForkStepFact);
  if (!step) return std::nullopt;
  const auto text = [&](const char* name) { return facts.contains(name) ? facts.at(name) : ""; };
  ForkOrigin fork{.parent = text(kForkParentFact), .step = *step, .digest = text(kForkDigestFact)};
  for (const auto& [name, field] : kListFacts) {
    std::istringstream lines(text(name));
    for (std::string line; std::getline(lines, line);) (fork.*field).push_back(line);
  }
  return fork;
}

}  // namespace trainback
