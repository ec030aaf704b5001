#include "replay/verify/tracer.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "replay/verify/peers.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

constexpr size_t kEpochEnds = 2;
constexpr int64_t kStepsAfterEpochEnd = 4;
// A short program is followed to its end, and a long epoch is left.
constexpr double kFewestSeconds = 2;
constexpr double kMostSeconds = 30;

Trace::EntryHashes hashes_of(const State& state) {
  Trace::EntryHashes hashes;
  for (const auto& [path, entry] : state.entries()) {
    if (!entry.incidental) hashes[path] = digest_of(path, entry).hex();
  }
  return hashes;
}

template <class Value>
const Value* find(const std::map<int64_t, Value>& values, int64_t step) {
  const auto place = values.find(step);
  return place == values.end() ? nullptr : &place->second;
}

std::vector<std::string> differing_paths(const Trace::EntryHashes* a, const Trace::EntryHashes* b) {
  if (a == nullptr || b == nullptr) return {};
  std::set<std::string> paths;
  for (const auto& [one, other] : {std::pair(a, b), std::pair(b, a)}) {
    for (const auto& [path, hash] : *one) {
      const auto place = other->find(path);
      if (place == other->end() || place->second != hash) paths.insert(path);
    }
  }
  return {paths.begin(), paths.end()};
}

}  // namespace

Tracer::Tracer(Client& client, TraceOptions options)
    : Session(client, options.requests), options_(std::move(options)) {
  if (options_.resume_at) {
    restore(loader_for(client)(traced_state_file(options_.folder, *options_.resume_at)));
    epoch_start_ = step();
  } else {
    note_state();
  }
}

Path traced_state_file(const Path& folder, int64_t step) {
  return folder / fmt::format("{}.tbs", step);
}

bool Tracer::running() const { return !failure() && !ended_ && stop_signal() == 0; }

bool Tracer::has_seen_enough() const {
  if (options_.until) return step() >= *options_.until;
  if (step() < kFewestSteps) return false;
  if (!options_.has_epochs || clock_.seconds() >= kMostSeconds) return true;
  return clock_.seconds() >= kFewestSeconds && trace_.epoch_ends.size() >= kEpochEnds &&
         step() >= trace_.epoch_ends[kEpochEnds - 1] + kStepsAfterEpochEnd;
}

void Tracer::report(StepReport report) {
  const int64_t number = step();
  account_for(report);
  if (report.failure) return;
  report.entry.metrics.clear();
  trace_.steps[number] = std::move(report.entry);
  ended_ = has_seen_enough();
  note_state();
}

void Tracer::note_epoch() {
  if (step() == epoch_start_) return;
  trace_.epoch_ends.push_back(step());
  epoch_start_ = step();
}

void Tracer::note_end(bool capturable) {
  trace_.end = capturable ? hashes_of(client().capture()) : Trace::EntryHashes();
}

Outcome Tracer::finish() {
  if (running() && state_intact() && !trace_.end && !options_.has_epochs) note_end(true);
  return common_outcome();
}

void Tracer::note_state() {
  const bool saves = std::ranges::count(options_.save_at, step()) > 0;
  if (!saves && !ended_ && step() > epoch_start_ + kFewestSteps) return;
  const Snapshot snapshot{step(), client().numerics_version(), {}, client().capture()};
  trace_.states[step()] = hashes_of(snapshot.state);
  if (saves) write_snapshot(traced_state_file(options_.folder, step()), snapshot);
}

std::optional<TraceDifference> first_difference(const Trace& a, const Trace& b, int64_t from) {
  for (int64_t state = from;; ++state) {
    const JournalEntry* step_a = find(a.steps, state - 1);
    const JournalEntry* step_b = find(b.steps, state - 1);
    if (state > from && step_a == nullptr && step_b == nullptr) {
      const auto entries = differing_paths(a.end ? &*a.end : nullptr, b.end ? &*b.end : nullptr);
      if (entries.empty() && a.end.has_value() == b.end.has_value()) return std::nullopt;
      return TraceDifference{.step = state - 1, .entries = entries, .at_end = true};
    }
    TraceDifference found{.step = state,
                          .entries = differing_paths(find(a.states, state), find(b.states, state))};
    const bool in_both = step_a != nullptr && step_b != nullptr;
    const auto moved = in_both ? first_to_move(*step_a, *step_b) : std::nullopt;
    found.cause = moved.value_or(Divergence::Cause::kState);
    if (moved || !found.entries.empty() || (state > from && !in_both)) return found;
  }
}

}  // namespace trainback
