#pragma once

#include <cstdint>

namespace trainback::testing {

// How often operator new has been called in this process.
int64_t allocation_count();

}  // namespace trainback::testing
