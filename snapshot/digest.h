// The identity of a state: a hash of its paths, types, shapes and values, with every NaN counted as
// the same value, since machines disagree on a NaN's bits. docs/format.md has the exact recipe.
#pragma once

#include "snapshot/hash.h"
#include "snapshot/state.h"

namespace trainback {

Hash128 digest_of(const State& state);

// The hash that one chunk of an entry contributes to the digest.
Hash128 value_hash(DType dtype, Bytes chunk);

// Calls `visit` on each chunk of `bytes` in order. No bytes make no chunks.
template <class Span, class Visit>
void for_each_chunk(Span bytes, const Visit& visit) {
  for (size_t start = 0; start < bytes.size(); start += kChunkBytes) {
    visit(bytes.subspan(start, std::min(kChunkBytes, bytes.size() - start)));
  }
}

}  // namespace trainback
