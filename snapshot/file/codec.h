// Lossless compression of one chunk of numbers. The elements are split into byte planes, and each
// plane goes through zstd alone: a float's exponent, or an index's high bytes, then shrink although
// the bytes beside them are noise.
#pragma once

#include <memory>
#include <span>

#include "base/bytes.h"
#include "snapshot/state/dtype.h"

namespace trainback {

// Holds scratch memory: use one on each thread. A `base` is an earlier value of the same floats,
// from which only the differences are stored.
class Codec {
 public:
  Codec();
  ~Codec();

  // The result is valid until the next call.
  Bytes encode(DType dtype, Bytes raw, Bytes base = {});

  // Fills `raw` exactly, or throws Damage.
  void decode(DType dtype, Bytes stored, std::span<std::byte> raw, Bytes base = {});

  // Whether encoding with this base saves enough to be worth it, going by a sample.
  bool gains_from(DType dtype, Bytes raw, Bytes base);

  static size_t max_encoded_size(size_t raw_size);

 private:
  size_t compress(Bytes plane, bool entropy_only, std::byte* out);

  struct Zstd;
  std::unique_ptr<Zstd> zstd_;
  Buffer planes_;
  Buffer encoded_;
};

}  // namespace trainback
