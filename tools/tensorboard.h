#pragma once

#include "replay/curves.h"

namespace trainback {

// Writes the curves as scalars into an event file in `folder`, and returns its path.
Path write_tensorboard_events(const Path& folder, const Curves& curves);

}  // namespace trainback
