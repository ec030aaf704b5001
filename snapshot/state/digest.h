// The identity of a state: a hash of its paths, types, shapes and values, with every NaN counted as
// the same value, since machines disagree on a NaN's bits. docs/format.md has the exact recipe.
#pragma once

#include <algorithm>

#include "snapshot/state/slices.h"

namespace trainback {

Hash128 digest_of(const State& state);
Hash128 digest_of(const std::string& path, const Entry& entry);  // As a state of its own.

// The paths of the entries that make two states' digests differ.
std::vector<std::string> differing_entries(const State& a, const State& b);

// The hash that one chunk of an entry contributes to the digest. For a chunk without a NaN this
// equals hash128(), which a caller who has computed it can pass as `plain`.
Hash128 value_hash(DType dtype, Bytes chunk, std::optional<Hash128> plain = {});

// Whether the state's digest is made of sums over elements, and not of the hashes of chunks. So it
// is once an entry is sharded, since slices can be summed apart, however they are cut.
bool is_summed(const State& state);

// What `values` add to the sum of an array. They are those of the slice `box` from its byte
// `start`.
uint64_t element_sum(DType dtype, const Shape& array, const Box& box, size_t start, Bytes values);
inline Hash128 hash_of_sum(uint64_t sum) { return {0, sum}; }

// What an entry's values contribute to a digest: their sum alone, or a hash for each chunk.
std::vector<Hash128> entry_hashes(const Entry& entry, bool summed);

// Builds a digest. Add each entry that is not incidental, in order, followed by its hashes.
class DigestBuilder {
 public:
  void add_entry(const std::string& path, DType dtype, const Shape& shape);
  void add_chunk(Hash128 hash) { append(summary_, hash); }
  Hash128 digest() const { return hash128(summary_); }

 private:
  Buffer summary_;
};

constexpr size_t chunk_count(size_t bytes) { return (bytes + kChunkBytes - 1) / kChunkBytes; }

template <class Span>
Span chunk_of(Span bytes, size_t number) {
  const size_t start = number * kChunkBytes;
  return bytes.subspan(start, std::min(kChunkBytes, bytes.size() - start));
}

// Calls `visit` on each chunk of `bytes` in order. No bytes make no chunks.
template <class Span, class Visit>
void for_each_chunk(Span bytes, const Visit& visit) {
  for (size_t i = 0; i < chunk_count(bytes.size()); ++i) visit(chunk_of(bytes, i));
}

}  // namespace trainback
