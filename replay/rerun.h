// Replaying as a function, whoever runs the steps: a client in this process, or a program. All
// that has to replay more than once to find its answer is written against this.
#pragma once

#include "replay/replayer.h"

namespace trainback {

struct Rerun {
  Outcome outcome;
  std::map<int64_t, Snapshot> states;  // Those that the inquiry asked for, and that were reached.
  std::map<int64_t, State> batches;
};

// Throws Error if it cannot replay at all.
using Rerunner = std::function<Rerun(const ReplayOptions& options)>;
using MakeRerunner = std::function<Rerunner(const Recording& recording)>;

// For a Rerunner to build on: `options`, set up so that what they keep ends in `rerun`.
ReplayOptions keeping_in(Rerun& rerun, ReplayOptions options);

// For a client in this process, which must outlive the result.
Rerunner rerunner_of(const Recording& recording, Steppable& client);

// A state, from its snapshot or by replay. Throws unless that is exact.
Snapshot state_at(const Recording& recording, const Rerunner& rerun, int64_t step,
                  const Notify& notify);

}  // namespace trainback
