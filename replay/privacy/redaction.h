// What a bundle keeps of a run's description and of its failure.
#pragma once

#include "snapshot/run/run_folder.h"

namespace trainback {

// With masked facts, no data folder, and only the launch that was in effect at state `step`.
RunInfo redacted_info(const RunInfo& info, int64_t step, bool with_source);

// Hashes a name, so that it can be compared but not read. Hashing the result again changes nothing.
std::string hashed_name(const std::string& name);

// Removes the failure's texts, which may quote a record. No replay compares them.
void withhold_message(Failure& failure);

}  // namespace trainback
