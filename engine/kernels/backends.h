// The tables that kernels_for() chooses from.
#pragma once

#include "engine/kernels/kernels.h"

namespace trainback {

const Kernels& reference_kernels();

// Null if this build or this processor lacks the instruction set.
const Kernels* simd_kernels(Isa isa);

}  // namespace trainback
