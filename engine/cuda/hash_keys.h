#pragma once

#include <cstdint>

namespace trainback::cuda {

// XXH3's constants, with its secret cut into the words that each step reads.
struct HashKeys {
  uint64_t start[8];
  uint64_t stripes[24];  // The last 8 scramble.
  uint64_t last_stripe[8];
  uint64_t merge[8];
  uint64_t scramble_factor;
  uint64_t length_factor;
};

const HashKeys& hash_keys();

}  // namespace trainback::cuda
