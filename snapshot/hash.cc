#include "snapshot/hash.h"

#include <fmt/core.h>
#ifdef TRAINBACK_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

namespace trainback {
namespace {

// xxHash picks its vector width on the first long input, without a lock: get that over with before
// there are threads.
[[maybe_unused]] const uint64_t kFirstUse = hash64(Buffer(1024));

}  // namespace

std::string Hash128::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

uint64_t hash64(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

Hash128 hash128(Bytes bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

}  // namespace trainback
