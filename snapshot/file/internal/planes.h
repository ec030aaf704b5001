// Turns numbers into byte planes (all their lowest bytes, then the next, and so on) and back.
// docs/format.md has the exact recipe.
#pragma once

#include "base/bytes.h"
#include "snapshot/state/dtype.h"

namespace trainback::internal {

inline constexpr size_t kMaxPlanes = 8;  // There is one for each byte of a scalar.

// With a `base`, which is as long as `raw` and only for floats, the planes hold the differences.
void split_planes(DType dtype, Bytes raw, Bytes base, std::byte* planes);
void join_planes(DType dtype, const std::byte* planes, Bytes base, std::span<std::byte> raw);

}  // namespace trainback::internal
