// A run's numbers over its steps: what the journal has, and the gradient's norm by replay.
#pragma once

#include "replay/rerun.h"

namespace trainback {

using Curve = std::map<int64_t, double>;  // By step.
using Curves = std::map<std::string, Curve>;

// "loss", and the metrics under their own names. A metric that is called "loss" too, as an epoch's
// mean is, becomes "epoch_loss".
Curves journal_curves(const Recording& recording, const Notify& notify);

// Replays for about that long: first up to the failure, and then the whole run if there is time, or
// else the first steps after snapshots that are spread over it. Empty if the client shows none.
Curve replay_gradient_norms(const Recording& recording, const Rerunner& rerun, double seconds);

// A column for each curve, and a line for each step that has a value. A name cannot be taken for a
// formula by a spreadsheet.
std::string curves_as_csv(const Curves& curves);

}  // namespace trainback
