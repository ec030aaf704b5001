// The results of `diff` and `bisect`.
#pragma once

#include "debug/bisect.h"
#include "tools/text/result.h"

namespace trainback {

Json to_json(const debug::FirstOperator& found);

Result diff_result(const debug::StateDiff& found);

// `most_listed` limits the entries in the text.
Result bisect_result(const debug::BisectResult& found, size_t most_listed);

}  // namespace trainback
