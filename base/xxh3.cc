// Include no C++ header here: its inline functions, built with this file's instruction set, could
// be the copies that the linker keeps.
#include "base/xxh3.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace trainback::internal {

const Xxh3 TRAINBACK_XXH3_TABLE{
    [](const void* data, size_t size) -> uint64_t { return XXH3_64bits(data, size); },
    [](const void* data, size_t size, uint64_t* high, uint64_t* low) {
      const XXH128_hash_t hash = XXH3_128bits(data, size);
      *high = hash.high64;
      *low = hash.low64;
    }};

}  // namespace trainback::internal
