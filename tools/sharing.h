// What a bundle, its text for pasting and a report show of a run, since they go to other people.
#pragma once

#include "tools/stepper.h"

namespace trainback {

// Only for the commands that it shows: it cannot start the program.
Stepper with_masked_program(Stepper stepper);

// Whether it is a bundle that was made with --no-data, or by the first release with no batches.
bool withholds_records(const Recording& run);

std::optional<Failure> failure_to_show(const Recording& run);

// A run file has its --set values worked in. These mask the ones that a replay does not need, and
// those that a reader does not: paths, and the values of fields.
std::string run_file_to_bundle(const std::string& text);
std::string run_file_to_show(const std::string& text);  // Empty if it cannot be read.

}  // namespace trainback
