#include "engine/cuda/hash_keys.h"

#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace trainback::cuda {

const HashKeys& hash_keys() {
  static const HashKeys kKeys = [] {
    HashKeys keys{
        .start = XXH3_INIT_ACC, .scramble_factor = XXH_PRIME32_1, .length_factor = XXH_PRIME64_1};
    static_assert(sizeof keys.stripes == sizeof XXH3_kSecret);
    constexpr size_t kLastStripe = sizeof XXH3_kSecret - XXH_STRIPE_LEN - XXH_SECRET_LASTACC_START;
    std::memcpy(keys.stripes, XXH3_kSecret, sizeof keys.stripes);
    std::memcpy(keys.last_stripe, XXH3_kSecret + kLastStripe, sizeof keys.last_stripe);
    std::memcpy(keys.merge, XXH3_kSecret + XXH_SECRET_MERGEACCS_START, sizeof keys.merge);
    return keys;
  }();
  return kKeys;
}

}  // namespace trainback::cuda
