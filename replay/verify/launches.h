// What ran: the processes that have recorded a run, and how two of them differ.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "snapshot/run/run_info.h"

namespace trainback {

// The launch that recorded `step`. For a run of the first release, only the environment is filled
// in.
Launch launch_at(const RunInfo& info, int64_t step);

// Adds `launch`, and drops the launches after its step. Returns false, and changes nothing, if it
// equals the previous launch. `source_texts` are keyed by the hashes in `launch`.
bool add_launch(RunInfo& info, const Launch& launch, const Facts& source_texts);

// The steps at which the run departed from what it had recorded, ascending.
std::vector<int64_t> changed_steps(const RunInfo& info);

// One line for each source file, argument, installed version and fact that differs. `wording` is as
// for differing_facts().
std::vector<std::string> describe_differences(const Launch& a, const Launch& b,
                                              std::string_view wording);

// Only the lines on source files and arguments.
std::vector<std::string> describe_edits(const Launch& a, const Launch& b, std::string_view wording);

// A setting that only one of the two knows of is no difference.
std::vector<std::string> differing_settings(Facts a, Facts b, std::string_view wording);

inline constexpr std::string_view kWasAndIs = "{} was {} and is now {}";

std::string_view version();

// Describes the build and the kind of machine. Runs get shared, so it names no host, user or
// variable.
Facts describe_machine();

// One line for each fact that differs. `wording` has three {}: for the name and the two values.
std::vector<std::string> differing_facts(const Facts& a, const Facts& b, std::string_view wording);
// The same for the parts of two environments that may change a run's bits.
std::vector<std::string> differing_environments(const Environment& a, const Environment& b,
                                                std::string_view wording);

// Only the differences in what computes the bits.
std::vector<std::string> differing_processors(const Environment& a, const Environment& b,
                                              std::string_view wording);

}  // namespace trainback
