// What ran: the processes that have recorded a run, and how two of them differ.
#pragma once

#include "snapshot/run_folder.h"

namespace trainback {

// The one that recorded this step. For a run of the first release, all it has is the environment.
Launch launch_at(const RunInfo& info, int64_t step);

// Adds it in place of those after its step. Returns false, and changes nothing, if it is like the
// one before. `source_texts` are by the hashes in `launch`.
bool add_launch(RunInfo& info, const Launch& launch, const Facts& source_texts);

// The steps at which the run departed from what it had recorded, ascending.
std::vector<int64_t> changed_steps(const RunInfo& info);

// One line for each source file, argument, installed version and fact that differs. `wording` is as
// for differing_facts().
std::vector<std::string> describe_differences(const Launch& a, const Launch& b,
                                              std::string_view wording);

// A setting that only one of the two knows of is no difference.
std::vector<std::string> differing_settings(Facts a, Facts b, std::string_view wording);

inline constexpr std::string_view kWasAndIs = "{} was {} and is now {}";

}  // namespace trainback
