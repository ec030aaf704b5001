// The lists of records in the engine's saved cursor: its next batch, its buffers, its open files.
#pragma once

#include "engine/data/dataset.h"
#include "snapshot/state/state.h"

namespace trainback::debug {

// The lists' paths, such as "data/next_batch". Each has /file, /index and /offset under it.
std::vector<std::string> record_lists_in(const State& state);

// The same state, with each record's byte offset looked up again by its index, for files that have
// changed. It reads each file up to the last of those records.
State with_offsets_in(const Dataset& dataset, const State& state);

}  // namespace trainback::debug
