#include "replay/record/retention.h"

#include <algorithm>
#include <set>

namespace trainback {
namespace {

using Catalog = std::map<int64_t, Retention::Held>;

constexpr uint64_t kDefaultBudget = uint64_t{2} << 30;
constexpr uint64_t kDefaultStates = 8;
constexpr size_t kDefaultCount = 1000;

std::set<int64_t> with_bases(const Catalog& held, std::set<int64_t> steps) {
  for (const auto& [step, snapshot] : held)
    steps.insert(snapshot.bases.begin(), snapshot.bases.end());
  return steps;
}

// The snapshot whose removal leaves the smallest gap for its age, so that gaps grow with age.
std::optional<int64_t> least_missed(const Catalog& held, const std::set<int64_t>& kept) {
  std::optional<int64_t> chosen;
  double smallest = 0;
  const int64_t newest = held.rbegin()->first;
  for (auto at = held.begin(); at != held.end(); ++at) {
    if (kept.contains(at->first)) continue;
    const int64_t next = std::next(at)->first;
    const double loss =
        static_cast<double>(next - std::prev(at)->first) / static_cast<double>(newest - next + 1);
    if (chosen && loss >= smallest) continue;
    chosen = at->first;
    smallest = loss;
  }
  return chosen;
}

// The latest snapshot before the newest `count`. Removing from late to early never removes a base
// first.
std::optional<int64_t> beyond_newest(const Catalog& held, int64_t count,
                                     const std::set<int64_t>& kept) {
  for (auto at = held.rbegin(); at != held.rend(); ++at) {
    if (count-- <= 0 && !kept.contains(at->first)) return at->first;
  }
  return std::nullopt;
}

}  // namespace

uint64_t Retention::bytes() const {
  uint64_t total = 0;
  for (const auto& [step, snapshot] : held_) total += snapshot.bytes;
  return total;
}

Retention::Removals Retention::remove_chosen(const std::vector<int64_t>& needed,
                                             const std::function<bool(int64_t)>& is_pinned,
                                             const Choice& choose) {
  Removals removals;
  if (held_.empty()) return removals;
  std::set<int64_t> protect{held_.begin()->first, held_.rbegin()->first};
  for (const int64_t state : needed) {
    const auto after = held_.upper_bound(state);
    if (after != held_.begin()) protect.insert(std::prev(after)->first);
  }
  while (const auto step = choose(with_bases(held_, protect), removals.size())) {
    if (is_pinned(*step)) {
      protect.insert(*step);
    } else {
      removals.emplace_back(*step, held_.extract(*step).mapped());
    }
  }
  return removals;
}

Retention::Removals Retention::thin(uint64_t state_bytes, const std::vector<int64_t>& needed,
                                    const std::function<bool(int64_t)>& is_pinned) {
  if (keeps_all()) return {};
  const auto too_much = [&] {
    if (cadence_.budget > 0) return bytes() > cadence_.budget;
    return cadence_.keep == 0 && (held_.size() > kDefaultCount ||
                                  bytes() > std::max(kDefaultBudget, kDefaultStates * state_bytes));
  };
  return remove_chosen(needed, is_pinned, [&](const std::set<int64_t>& kept, size_t) {
    const auto step = cadence_.keep > 0 ? beyond_newest(held_, cadence_.keep, kept) : std::nullopt;
    return !step && too_much() ? least_missed(held_, kept) : step;
  });
}

Retention::Removals Retention::thin_one(const std::vector<int64_t>& needed,
                                        const std::function<bool(int64_t)>& is_pinned) {
  return remove_chosen(needed, is_pinned, [&](const std::set<int64_t>& kept, size_t gone) {
    return gone == 0 ? least_missed(held_, kept) : std::nullopt;
  });
}

}  // namespace trainback
