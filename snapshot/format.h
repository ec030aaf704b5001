#pragma once

#include <cstdint>

namespace trainback {

// The version of docs/format.md that this build writes, and the newest that it reads.
inline constexpr uint32_t kFormatVersion = 1;

}  // namespace trainback
