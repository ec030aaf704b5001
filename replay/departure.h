// A restart that leaves the recorded history, and what the run keeps of that history.
#pragma once

#include "snapshot/run_writer.h"

namespace trainback {

struct Departure {
  std::vector<std::string> changes;
  bool accepted = false;  // Else only the arithmetic moved, where it was free to.
};

std::string describe(const Departure& departure, int64_t changed_step);

// Call before the history is cut at `step`. It keeps the later steps, and makes the failure a past
// one. After an accepted change, each failure from that step on gets a bundle to replay it from.
void keep_what_is_replaced(RunWriter& writer, int64_t step, const Departure& departure,
                           const Notify& notify);

}  // namespace trainback
