// A sample of a stream has no index of its own, so its record is its place in the pass.
#pragma once

#include <vector>

#include "snapshot/state/failure.h"

namespace trainback {

// Places follow from the order of the batches, so the journal hashes such a batch as one whole.
inline bool are_places_in_stream(const std::vector<RecordOrigin>& records) {
  return !records.empty() && records.front().file == "stream" && records.front().offset < 0;
}

}  // namespace trainback
