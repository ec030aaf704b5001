#include "snapshot/state/digest.h"

#include <limits>
#include <set>

#include "base/parallel.h"
#include "base/vectorized.h"

namespace trainback {
namespace {

template <class Word>
struct FloatBits {
  static constexpr Word kMagnitude = std::numeric_limits<Word>::max() >> 1;
  int mantissa_bits;
  Word infinity = kMagnitude >> mantissa_bits << mantissa_bits;

  bool holds_nan(Bytes chunk) const {
    return internal::vectorized([&] {
      Word largest = 0;
      for (size_t i = 0; i < chunk.size() / sizeof(Word); ++i) {
        const Word magnitude = load<Word>(chunk.data() + i * sizeof(Word)) & kMagnitude;
        largest = magnitude > largest ? magnitude : largest;
      }
      return largest > infinity;
    });
  }

  Hash128 hash_with_one_nan(Bytes chunk) const {
    const auto quiet_nan = static_cast<Word>(infinity | Word{1} << (mantissa_bits - 1));
    Buffer canonical;
    append(canonical, chunk);
    for (size_t at = 0; at < chunk.size(); at += sizeof(Word)) {
      if ((load<Word>(&chunk[at]) & kMagnitude) <= infinity) continue;
      std::memcpy(&canonical[at], &quiet_nan, sizeof(Word));
    }
    return hash128(canonical);
  }
};

template <class Visit>
auto with_bits(FloatLayout layout, const Visit& visit) {
  if (layout.bytes == 2) return visit(FloatBits<uint16_t>{layout.mantissa_bits});
  if (layout.bytes == 4) return visit(FloatBits<uint32_t>{layout.mantissa_bits});
  return visit(FloatBits<uint64_t>{layout.mantissa_bits});
}

}  // namespace

Hash128 value_hash(DType dtype, Bytes chunk, std::optional<Hash128> plain) {
  const auto layout = float_layout(dtype);
  if (!layout || !with_bits(*layout, [&](auto bits) { return bits.holds_nan(chunk); })) {
    return plain ? *plain : hash128(chunk);
  }
  return with_bits(*layout, [&](auto bits) { return bits.hash_with_one_nan(chunk); });
}

void DigestBuilder::add_entry(const std::string& path, DType dtype, const Shape& shape) {
  append(summary_, uint64_t{path.size()});
  append(summary_, bytes_of(path));
  append(summary_, static_cast<uint8_t>(dtype));
  append(summary_, static_cast<uint8_t>(shape.size()));
  for (const int64_t size : shape) append(summary_, size);
}

Hash128 digest_of(const State& state) {
  std::vector<std::pair<DType, Bytes>> chunks;
  for (const auto& [path, entry] : state.entries()) {
    const DType dtype = entry.dtype;
    if (entry.incidental) continue;
    for_each_chunk(entry.bytes, [&](Bytes chunk) { chunks.emplace_back(dtype, chunk); });
  }
  std::vector<Hash128> hashes(chunks.size());
  run_in_parallel(chunks.size(), threads_for(state.size_bytes()), [&](size_t i, size_t) {
    hashes[i] = value_hash(chunks[i].first, chunks[i].second);
  });

  DigestBuilder builder;
  auto hash = hashes.begin();
  for (const auto& [path, entry] : state.entries()) {
    if (entry.incidental) continue;
    builder.add_entry(path, entry.dtype, entry.shape);
    for_each_chunk(entry.bytes, [&](Bytes) { builder.add_chunk(*hash++); });
  }
  return builder.digest();
}

Hash128 digest_of(const std::string& path, const Entry& entry) {
  State alone;
  alone.add(path, entry);
  return digest_of(alone);
}

std::vector<std::string> differing_entries(const State& a, const State& b) {
  const auto entry_digest = [](const std::string& path, const State& state) {
    return state.entries().contains(path) ? digest_of(path, state.at(path)) : digest_of({});
  };
  std::set<std::string> paths;
  for (const State* state : {&a, &b}) {
    for (const auto& [path, entry] : state->entries()) paths.insert(path);
  }
  std::vector<std::string> differing;
  for (const std::string& path : paths) {
    if (entry_digest(path, a) != entry_digest(path, b)) differing.push_back(path);
  }
  return differing;
}

}  // namespace trainback
