// The replay of a rank's failure in one process, which stands in for that rank.
#pragma once

#include <optional>

#include "replay/program/channel.h"

namespace trainback {

// The rank that a single process would stand in for. Nothing if the request needs all ranks.
std::optional<int64_t> rank_to_stand_in_for(const ProgramRequest& request, const Recording& run);

// Without the other ranks' gradients, the steps before the failing one only come close to the
// recorded ones. So if there are any, nothing is verified, and no state that they reach is kept.
void limit_to_one_rank(int64_t rank, const Recording& run, ReplayerOptions& options);

}  // namespace trainback
