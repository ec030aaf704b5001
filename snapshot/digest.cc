#include "snapshot/digest.h"

#include <limits>

namespace trainback {
namespace {

template <class Word>
Hash128 float_hash(Bytes chunk, int mantissa_bits) {
  const Word magnitude = std::numeric_limits<Word>::max() >> 1;
  const auto infinity = static_cast<Word>(magnitude >> mantissa_bits << mantissa_bits);
  const auto quiet_nan = static_cast<Word>(infinity | Word{1} << (mantissa_bits - 1));
  Buffer canonical;
  for (size_t at = 0; at < chunk.size(); at += sizeof(Word)) {
    if ((load<Word>(&chunk[at]) & magnitude) <= infinity) continue;
    if (canonical.empty()) append(canonical, chunk);
    std::memcpy(&canonical[at], &quiet_nan, sizeof(Word));
  }
  return hash128(canonical.empty() ? chunk : canonical);
}

}  // namespace

Hash128 value_hash(DType dtype, Bytes chunk) {
  const auto layout = float_layout(dtype);
  if (!layout) return hash128(chunk);
  if (layout->bytes == 2) return float_hash<uint16_t>(chunk, layout->mantissa_bits);
  if (layout->bytes == 4) return float_hash<uint32_t>(chunk, layout->mantissa_bits);
  return float_hash<uint64_t>(chunk, layout->mantissa_bits);
}

Hash128 digest_of(const State& state) {
  Buffer summary;
  for (const auto& [path, entry] : state.entries()) {
    if (entry.incidental) continue;
    const DType dtype = entry.dtype;
    append(summary, uint64_t{path.size()});
    append(summary, bytes_of(path));
    append(summary, static_cast<uint8_t>(dtype));
    append(summary, static_cast<uint8_t>(entry.shape.size()));
    for (const int64_t size : entry.shape) append(summary, size);
    for_each_chunk(entry.bytes, [&](Bytes chunk) { append(summary, value_hash(dtype, chunk)); });
  }
  return hash128(summary);
}

}  // namespace trainback
