// Opens the path that a verb is given. If the path is of the wrong kind, the error says what to do.
#pragma once

#include <variant>

#include "snapshot/run/recording.h"

namespace trainback::debug {

using SnapshotOrRecording = std::variant<Snapshot, Recording>;

RunFolder open_run(const Path& path);
Recording open_recording(const Path& path);  // A run or a bundle.
SnapshotOrRecording open_any(const Path& path);

// The newest snapshot's step, or 0. It is the default for a verb that takes a step.
int64_t last_saved_step(const RunFolder& run);

}  // namespace trainback::debug
