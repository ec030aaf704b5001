// XXH3, whose values are frozen and equal on all machines. It finds damage, not tampering.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace trainback {

struct Hash128 {
  uint64_t high = 0;
  uint64_t low = 0;

  bool operator==(const Hash128&) const = default;
  std::string hex() const;
};

uint64_t hash64(Bytes bytes);
Hash128 hash128(Bytes bytes);

inline void append(Buffer& buffer, Hash128 hash) {
  append(buffer, hash.high);
  append(buffer, hash.low);
}

}  // namespace trainback
