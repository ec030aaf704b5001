// A run's numbers over its steps: what the journal has, and the gradient's norm by replay.
// They can be written as CSV or as TensorBoard events.
#pragma once

#include "debug/search/replay_function.h"

namespace trainback::debug {

using Curve = std::vector<std::pair<int64_t, double>>;  // Each step once, ascending.
using Curves = std::map<std::string, Curve>;

// "loss", and the metrics under their own names. A metric that is called "loss" too, as an epoch's
// mean is, becomes "epoch_loss".
Curves journal_curves(const Recording& recording, const Notify& notify);

// Replays for about `seconds`: first the steps up to the failure, and then the whole run if there
// is time, or else the first steps after snapshots spread over the run. Empty if the client shows
// no gradients.
Curve replay_gradient_norms(const Recording& recording, const ReplayFunction& replay,
                            double seconds);

// A column for each curve, and a line for each step that has a value. A name cannot be taken for a
// formula by a spreadsheet.
std::string curves_as_csv(const Curves& curves);

// Writes the curves as scalars into an event file in `folder`, and returns its path.
Path write_tensorboard_events(const Path& folder, const Curves& curves);

}  // namespace trainback::debug
