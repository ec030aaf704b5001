#pragma once

namespace trainback {

// The place of a failure that a GPU has reported. A recording cannot tell the script's line, since
// the error comes from whichever call happens to follow the kernel.
inline constexpr const char* kGpuKernel = "a kernel on the GPU";

}  // namespace trainback
