#include "debug/search/replay_function.h"

namespace trainback::debug {

Snapshot state_at(const Recording& recording, const ReplayFunction& replay, int64_t step,
                  const Notify& notify) {
  if (step < recording.first()) {
    throw Error("{} has no state {}: it starts at state {}", recording.path().string(), step,
                recording.first());
  }
  if (recording.is_saved(step)) {
    auto saved = recording.load_nearest(step, notify);
    if (saved && saved->step == step) return std::move(*saved);
  }
  ReplayOutput reached = replay({.to = step, .probes = {.keep_states = {step}}});
  require_reached(reached.outcome, step);
  return std::move(reached.states.at(step));
}

}  // namespace trainback::debug
