// What a bundle and a report may show of a run, since both go to other people.
#pragma once

#include "snapshot/run/recording.h"

namespace trainback::debug {

// Whether it is a bundle that was made with --no-data, or by the first release with no batches.
bool withholds_records(const Recording& run);

// Masks the credentials and arguments that the run's failure, or a replay of it, quotes. `program`
// is the command after --, if there is one.
void mask_message(Failure& failure, const Recording& run, const std::vector<std::string>& program);

std::optional<Failure> failure_to_show(const Recording& run,
                                       const std::vector<std::string>& program);

// A bundle's name without its folder. The name of a run's folder often comes from an argument.
Path path_to_show(const Recording& run);

// A stored run file includes the values given with --set. A bundle masks those that a replay does
// not need. A report also masks paths and the values of fields.
std::string run_file_to_bundle(const std::string& text);
std::string run_file_to_show(const std::string& text);  // Empty if `text` does not parse.

}  // namespace trainback::debug
