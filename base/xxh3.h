// XXH3 built once for each vector width. All give the same values; the wide ones are several times
// faster than the shared library, and the journal hashes every weight at every step.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trainback::internal {

struct Xxh3 {
  uint64_t (*hash64)(const void* data, size_t size);
  void (*hash128)(const void* data, size_t size, uint64_t* high, uint64_t* low);
};

extern const Xxh3 kXxh3_baseline;
extern const Xxh3 kXxh3_avx2;
extern const Xxh3 kXxh3_avx512f;

}  // namespace trainback::internal
