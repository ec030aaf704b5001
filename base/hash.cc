#include "base/hash.h"

#include <fmt/core.h>

#include "base/xxh3.h"

namespace trainback {
namespace {

const internal::Xxh3& widest() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return internal::kXxh3_avx512f;
  if (__builtin_cpu_supports("avx2")) return internal::kXxh3_avx2;
#endif
  return internal::kXxh3_baseline;
}

}  // namespace

std::string Hash128::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

uint64_t hash64(Bytes bytes) { return widest().hash64(bytes.data(), bytes.size()); }

Hash128 hash128(Bytes bytes) {
  Hash128 hash;
  widest().hash128(bytes.data(), bytes.size(), &hash.high, &hash.low);
  return hash;
}

}  // namespace trainback
