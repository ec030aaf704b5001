#include "debug/search/bisection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "replay/verify/launches.h"
#include "replay/verify/portability.h"

namespace trainback::debug {
namespace {

constexpr int64_t kStepsReadWhole = 1024;
constexpr std::string_view kWording = "{} is {} in one and {} in the other";

// The first value in [low, high) for which `holds` is true, or `high`. Once true, it must stay
// true.
int64_t first_where(int64_t low, int64_t high, const std::function<bool(int64_t)>& holds) {
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    holds(middle) ? high = middle : low = middle + 1;
  }
  return low;
}

// Bytes that no step reads may differ between two runs with the same states.
bool had_other_effect(const JournalEntry& a, JournalEntry b) {
  b.data = a.data;
  return first_to_move(a, b).has_value();
}

class Search {
 public:
  Search(const BisectedRun& a, const BisectedRun& b, const Notify& notify)
      : runs_{&a, &b},
        notify_(notify),
        first_(std::max(a.recording.first(), b.recording.first())),
        last_(std::min(a.recording.end(), b.recording.end())) {
    if (first_ > last_) {
      throw Error("the two have no state in common: one ends at {}, and the other starts at {}",
                  last_, first_);
    }
    found_.settings = differing_facts(a.settings, b.settings, kWording);
    found_.same_length = a.recording.end() == b.recording.end();
  }

  BisectResult run() {
    search_snapshots();
    int64_t step = search_journals();
    if (step > last_ && !one_fails_alone()) {
      if (equal_ == last_ || !states_differ(last_).value_or(false)) return same();
      step = last_;
    }
    if (step - 1 > equal_ && step > first_ && states_differ(step - 1).value_or(false))
      step = search_states(step - 1);
    found_.step = found_.compared_step = step;
    compare_entries();
    compare_launches();
    name_cause();
    name_operator();
    return found_;
  }

 private:
  const Recording& recording(size_t side) const { return runs_.at(side)->recording; }

  void search_snapshots() {
    std::vector<int64_t> both;
    std::ranges::set_intersection(recording(0).saved_steps(), recording(1).saved_steps(),
                                  std::back_inserter(both));
    std::erase_if(both, [this](int64_t step) { return step > last_; });
    try {
      first_where(0, std::ssize(both), [&](int64_t at) {
        ++found_.lookups;
        const bool differ =
            recording(0).summary_of(both[at]).digest != recording(1).summary_of(both[at]).digest;
        (differ ? differing_ : equal_) = both[at];
        return differ;
      });
    } catch (const Damage& damage) {
      notify_(damage.what());  // The search of the journals starts from the bounds so far.
    }
  }

  // The first step in [first, end) whose two journal entries show different results.
  std::optional<int64_t> scan_journals(int64_t first, int64_t end) {
    ++found_.lookups;
    const JournalPart b = recording(1).journal(first, end, notify_);
    for (const auto& [step, entry] : recording(0).journal(first, end, notify_).steps) {
      if (b.steps.contains(step) && had_other_effect(entry, b.steps.at(step))) return step;
    }
    return std::nullopt;
  }

  // The first state that is known to differ, or the one after the last.
  int64_t search_journals() {
    const int64_t low = std::max(equal_, first_);
    const int64_t end = std::min(differing_, last_);
    const auto scan_block = [&](int64_t block) {
      const int64_t first = low + block * kStepsReadWhole;
      return scan_journals(first, std::min(end, first + kStepsReadWhole));
    };
    const int64_t blocks = (end - low + kStepsReadWhole - 1) / kStepsReadWhole;
    int64_t state = std::min(differing_, last_ + 1);
    first_where(0, blocks, [&](int64_t block) {
      const std::optional<int64_t> step = scan_block(block);
      if (step) state = *step + 1;
      return step.has_value();
    });
    return state;
  }

  bool one_fails_alone() const {
    const auto fails = [this](size_t side) {
      return recording(side).failure() && recording(side).end() == last_;
    };
    if (fails(0) && fails(1)) {
      const Failure& a = recording(0).failure()->failure;
      const Failure& b = recording(1).failure()->failure;
      return a.kind != b.kind || a.records != b.records;
    }
    return (fails(0) && recording(1).end() > last_) || (fails(1) && recording(0).end() > last_);
  }

  ReplayOutput replay(size_t side, const ReplayerOptions& options) {
    if (unable_.at(side)) return {};
    ReplayOutput output;
    try {
      output = runs_.at(side)->replay(options);
    } catch (const Error& error) {
      notify_(error.what());
      unable_.at(side) = true;
      return {};
    }
    if (output.outcome.status == Status::kInterrupted) throw Error("the search was interrupted");
    found_.replayed_steps += output.outcome.step - recording(side).saved_before(*options.from);
    if (const auto& left = output.outcome.divergence) {
      notify_(fmt::format("{} does not repeat itself: {}", recording(side).path().string(),
                          left->message));
      output.states.erase(output.states.upper_bound(left->step), output.states.end());
    }
    return output;
  }

  // One replay brings a state, the batch that follows it, and the next state.
  const Snapshot* state(size_t side, int64_t step, bool with_next = true) {
    const Recording& run = recording(side);
    std::map<int64_t, Snapshot>& known = states_.at(side);
    if (!known.contains(step) && run.is_saved(step)) {
      if (auto saved = run.load_nearest(step, notify_)) known[saved->step] = std::move(*saved);
    }
    if (!known.contains(step) && step <= run.end()) {
      look_at_step(side, with_next ? step : step - 1);
    }
    return known.contains(step) ? &known.at(step) : nullptr;
  }

  void look_at_step(size_t side, int64_t step) {
    const Recording& run = recording(side);
    if (step < run.first() || !looked_at_.at(side).insert(step).second) return;
    const bool goes_on = step < run.end() || (run.failure() && !run.crashed());
    ReplayOutput output =
        replay(side, {.from = step,
                      .to = step + (goes_on ? 1 : 0),
                      .probes = {.keep_states = {step, step + 1}, .list_batches = true}});
    states_.at(side).merge(output.states);
    batches_.at(side).merge(output.outcome.probe_results.batches);
  }

  std::optional<bool> states_differ(int64_t step) {
    const Snapshot* a = state(0, step);
    const Snapshot* b = state(1, step);
    if (a != nullptr && b != nullptr) return a->digest != b->digest;
    found_.exact = false;
    return std::nullopt;
  }

  // For a difference that the journals do not show: every state, a snapshot's interval at a time.
  int64_t search_states(int64_t differing) {
    while (differing > std::max(equal_ + 1, first_)) {
      const int64_t from = std::max({recording(0).saved_before(differing - 1),
                                     recording(1).saved_before(differing - 1), equal_, first_});
      const ReplayerOptions options{.from = from, .to = differing - 1, .probes = {.digests = true}};
      const Outcome a = replay(0, options).outcome;
      const Outcome b = replay(1, options).outcome;
      for (; differing > from; --differing) {
        const auto in_a = a.probe_results.digests.find(differing - 1);
        const auto in_b = b.probe_results.digests.find(differing - 1);
        if (a.divergence || b.divergence || in_a == a.probe_results.digests.end() ||
            in_b == b.probe_results.digests.end()) {
          found_.exact = false;
          return differing;
        }
        if (in_a->second == in_b->second) return differing;
      }
    }
    return differing;
  }

  void compare_entries() {
    if (found_.step > last_) return;
    const Snapshot* a = state(0, found_.step, false);
    const Snapshot* b = state(1, found_.step, false);
    if ((a == nullptr || b == nullptr) && differing_ <= last_) {
      found_.compared_step = differing_;
      a = state(0, differing_);
      b = state(1, differing_);
    }
    if (a != nullptr && b != nullptr) found_.differences = diff_states(a->state, b->state);
  }

  void compare_launches() {
    const Launch a = launch_at(recording(0).info(), found_.step - 1);
    const Launch b = launch_at(recording(1).info(), found_.step - 1);
    found_.environment = excuses_for_other_bits(a.environment, b.environment, kWording);
    found_.program = describe_differences(a, b, kWording);
    for (const std::string& line : found_.environment) std::erase(found_.program, line);
    if (runs_[0]->portable) return;
    found_.settings = differing_settings(a.settings, b.settings, kWording);
  }

  std::optional<JournalEntry> entry_of(size_t side, int64_t step) const {
    const auto& failure = recording(side).failure();
    if (failure && failure->failure.step == step) return failure->entry;
    const JournalPart part = recording(side).journal(step, step + 1);
    return part.steps.empty() ? std::nullopt : std::optional(part.steps.begin()->second);
  }

  void blame_record(int64_t step, const JournalEntry& a, const JournalEntry& b) {
    for (const size_t side : {0, 1}) {
      if (!batches_.at(side).contains(step)) look_at_step(side, step);
      const std::vector<RecordOrigin>& batch = batches_.at(side)[step];
      if (const auto row = a.data.sole_difference(b.data, batch.size())) {
        found_.records = {batch[*row]};
        return;
      }
    }
  }

  void conclude(BisectResult::Cause cause, std::string message) {
    found_.cause = cause;
    found_.message = std::move(message);
  }

  void name_cause() {
    using enum BisectResult::Cause;
    const int64_t step = found_.step - 1;
    const auto a = step >= first_ ? entry_of(0, step) : std::nullopt;
    const auto b = step >= first_ ? entry_of(1, step) : std::nullopt;
    const bool both = a && b;
    if (both && a->cursor == b->cursor && a->data != b->data) {
      blame_record(step, *a, *b);
      return conclude(
          kData, fmt::format("step {} reads the same records, but {} other bytes", step,
                             found_.records.empty() ? "they have"
                                                    : describe(found_.records.front()) + " has"));
    }
    if (!found_.settings.empty()) {
      return conclude(kConfiguration,
                      fmt::format("the settings differ: {}", fmt::join(found_.settings, "; ")));
    }
    const auto differs_under = [this](std::string_view part) {
      return found_.compared_step == found_.step &&
             std::ranges::any_of(found_.differences, [part](const EntryDifference& entry) {
               return entry.path.starts_with(part);
             });
    };
    if (both ? a->cursor != b->cursor && a->cursor != 0 && b->cursor != 0
             : differs_under("data/")) {
      return conclude(kData, "they read other records");
    }
    if (found_.step <= last_ && (both ? a->rng != b->rng : differs_under("rng/"))) {
      return conclude(kRng, fmt::format("the random streams differ{}",
                                        both ? ", though the batch is the same" : ""));
    }
    if (step < first_) return conclude(kConfiguration, "they start from different states");
    const std::string what =
        found_.step > last_
            ? fmt::format("step {} fails differently or in only one run, on the same batch", step)
            : fmt::format("step {} has a different result from the same batch and random streams",
                          step);
    if (found_.environment.empty() || runs_[0]->portable) {
      return conclude(kArithmetic, what);
    }
    conclude(kEnvironment, fmt::format("{}, and {}", what, fmt::join(found_.environment, "; ")));
  }

  void name_operator() {
    using enum BisectResult::Cause;
    if (found_.cause != kArithmetic && found_.cause != kEnvironment) return;
    if (!runs_[0]->may_list_operators || !runs_[1]->may_list_operators || unable_[0] || unable_[1])
      return;
    const OperatorLister list = [this](size_t side, int64_t from) {
      from = std::max(from, first_);
      return runs_.at(side)
          ->replay({.from = from,
                    .to = found_.step,
                    .verify = false,
                    .probes = {.operators_from = from, .list_operators = true}})
          .outcome;
    };
    found_.first_operator = find_first_operator(list, found_.step - 1, notify_);
  }

  BisectResult same() {
    found_.step = found_.compared_step = last_;
    return found_;
  }

  std::array<const BisectedRun*, 2> runs_;
  const Notify& notify_;
  int64_t first_;  // The range of states that both runs have.
  int64_t last_;
  int64_t equal_ = -1;  // The last snapshot that is known to be equal, and the first to differ.
  int64_t differing_ = kEndless;
  std::array<std::map<int64_t, Snapshot>, 2> states_;
  std::array<std::map<int64_t, std::vector<RecordOrigin>>, 2> batches_;
  std::array<std::set<int64_t>, 2> looked_at_;
  std::array<bool, 2> unable_{};
  BisectResult found_;
};

}  // namespace

std::string_view name_of(BisectResult::Cause cause) {
  constexpr std::array<std::string_view, 5> kNames{"configuration", "environment", "data", "rng",
                                                   "arithmetic"};
  return kNames.at(static_cast<size_t>(cause));
}

BisectResult find_first_difference(const BisectedRun& a, const BisectedRun& b,
                                   const Notify& notify) {
  return Search(a, b, notify).run();
}

}  // namespace trainback::debug
