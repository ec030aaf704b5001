// Opens what a command line names, and says what to do if that is something else.
#pragma once

#include <variant>

#include "replay/recording.h"

namespace trainback {

using SnapshotOrRecording = std::variant<Snapshot, Recording>;

RunFolder open_run(const Path& path);
Recording open_recording(const Path& path);  // A run or a bundle.
SnapshotOrRecording open_any(const Path& path);

// Where a command starts that is given no step.
int64_t last_saved_step(const RunFolder& run);

}  // namespace trainback
