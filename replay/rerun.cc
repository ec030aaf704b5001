#include "replay/rerun.h"

#include "replay/drive.h"

namespace trainback {

ReplayOptions keeping_in(Rerun& rerun, ReplayOptions options) {
  options.keep_state = [&rerun](const Snapshot& snapshot) {
    (rerun.states[snapshot.step] = snapshot).state.own_all();
  };
  options.keep_batch = [&rerun](int64_t step, const State& batch) {
    (rerun.batches[step] = batch).own_all();
  };
  return options;
}

Rerunner rerunner_of(const Recording& recording, Steppable& client) {
  return [recording, &client](const ReplayOptions& options) {
    Rerun rerun;
    Replayer replayer(recording, client, keeping_in(rerun, options));
    rerun.outcome = drive(replayer, client);
    return rerun;
  };
}

Snapshot state_at(const Recording& recording, const Rerunner& rerun, int64_t step,
                  const Notify& notify) {
  if (step < recording.first()) {
    throw Error("{} has no state {}: it starts at state {}", recording.path().string(), step,
                recording.first());
  }
  if (recording.is_saved(step)) {
    auto saved = recording.load_nearest(step, notify);
    if (saved && saved->step == step) return std::move(*saved);
  }
  Rerun reached = rerun({.to = step, .inquiry = {.keep_states = {step}}});
  require_reached(reached.outcome, step);
  return std::move(reached.states.at(step));
}

}  // namespace trainback
