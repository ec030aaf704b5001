// The way into the CUDA back end. Link the CMake target trainback_cuda, which is a stub in a build
// without nvcc.
#pragma once

#include "engine/kernels/device.h"

namespace trainback {

// The first visible GPU, for ComputeOptions::open_device. Throws Error, saying what is missing, if
// there is none to use.
std::unique_ptr<Device> open_cuda();

}  // namespace trainback
