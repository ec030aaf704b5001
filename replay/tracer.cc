#include "replay/tracer.h"

#include <set>
#include <utility>

#include "snapshot/digest.h"

namespace trainback {
namespace {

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
  if (options_.resume) {
    restore(read_snapshot(options_.state_file));
  } else {
    note_state();
  }
}

bool Tracer::running() const { return !failure() && step() < options_.until && stop_signal() == 0; }

void Tracer::report(StepReport report) {
  const int64_t number = step();
  account_for(report);
  if (report.failure) return;
  trace_.steps[number] = std::move(report.entry);
  note_state();
}

void Tracer::note_state() {
  const Snapshot snapshot{step(), client().numerics_version(), {}, client().capture()};
  Trace::EntryHashes& hashes = trace_.states[step()];
  for (const auto& [path, entry] : snapshot.state.entries()) {
    if (!entry.incidental) hashes[path] = digest_of(path, entry).hex();
  }
  if (step() == options_.save_at) write_snapshot(options_.state_file, snapshot);
}

std::optional<TraceDifference> first_difference(const Trace& a, const Trace& b) {
  if (b.states.empty()) return std::nullopt;
  for (int64_t state = b.states.begin()->first;; ++state) {
    const Trace::EntryHashes* in_a = find(a.states, state);
    const Trace::EntryHashes* in_b = find(b.states, state);
    if (in_a == nullptr && in_b == nullptr) return std::nullopt;
    TraceDifference found{.step = state, .entries = differing_paths(in_a, in_b)};
    const JournalEntry* step_a = find(a.steps, state - 1);
    const JournalEntry* step_b = find(b.steps, state - 1);
    const auto moved =
        step_a != nullptr && step_b != nullptr ? first_to_move(*step_a, *step_b) : std::nullopt;
    found.cause = moved.value_or(Divergence::Cause::kState);
    if (moved || !found.entries.empty() || in_a == nullptr || in_b == nullptr) return found;
  }
}

}  // namespace trainback
