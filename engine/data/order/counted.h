// The stages that only count: repeat, take and skip. Each starts over with every epoch.
#pragma once

#include <limits>

#include "engine/data/order/record_order.h"

namespace trainback {

inline constexpr int64_t kForever = std::numeric_limits<int64_t>::max();

// `name` is that of the stage's entries in the state.
Order make_repeat(Order input, int64_t count, const std::string& name);
Order make_take(Order input, int64_t count, const std::string& name);
Order make_skip(Order input, int64_t count, const std::string& name);

}  // namespace trainback
