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
  Word quiet_nan = static_cast<Word>(infinity | Word{1} << (mantissa_bits - 1));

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

// The terms are the outputs of SplitMix64, each with a word of the array mixed into its state.
template <class Word, class Canonical>
uint64_t sum_words(Bytes words, uint64_t first_index, const Canonical& canonical) {
  constexpr uint64_t kGamma = 0x9E3779B97F4A7C15;
  return internal::vectorized([&] {
    uint64_t sum = 0;
    uint64_t key = first_index * kGamma;
    for (size_t i = 0; i < words.size() / sizeof(Word); ++i) {
      key += kGamma;
      uint64_t term = key ^ canonical(load<Word>(words.data() + i * sizeof(Word)));
      term = (term ^ term >> 30) * 0xBF58476D1CE4E5B9;
      term = (term ^ term >> 27) * 0x94D049BB133111EB;
      sum += term ^ term >> 31;
    }
    return sum;
  });
}

uint64_t sum_scalars(DType dtype, Bytes words, uint64_t first_index) {
  if (const auto layout = float_layout(dtype)) {
    return with_bits(*layout, [&]<class Word>(FloatBits<Word> bits) {
      return sum_words<Word>(words, first_index, [bits](Word word) {
        return (word & bits.kMagnitude) > bits.infinity ? bits.quiet_nan : word;
      });
    });
  }
  switch (size_of(dtype)) {
    case 1:
      return sum_words<uint8_t>(words, first_index, std::identity());
    case 2:
      return sum_words<uint16_t>(words, first_index, std::identity());
    case 4:
      return sum_words<uint32_t>(words, first_index, std::identity());
    default:
      return sum_words<uint64_t>(words, first_index, std::identity());
  }
}

// For each entry, in order. The chunks of all that are in memory are spread over threads together.
std::vector<std::vector<Hash128>> hashes_of(const std::vector<const Entry*>& entries, bool summed) {
  std::vector<std::vector<Hash128>> hashes(entries.size());
  std::vector<std::pair<size_t, size_t>> chunks;
  uint64_t bytes = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    hashes[i].resize(chunk_count(entries[i]->bytes.size()));
    for (size_t number = 0; number < hashes[i].size(); ++number) chunks.emplace_back(i, number);
    bytes += entries[i]->bytes.size();
  }
  run_in_parallel(chunks.size(), threads_for(bytes), [&](size_t task, size_t) {
    const auto [i, number] = chunks[task];
    const Entry& entry = *entries[i];
    const Bytes chunk = chunk_of(entry.bytes, number);
    hashes[i][number] =
        summed ? hash_of_sum(element_sum(entry.dtype, entry.shape, Box::whole(entry.shape),
                                         number * kChunkBytes, chunk))
               : value_hash(entry.dtype, chunk);
  });
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i]->remote) {
      hashes[i] = entries[i]->remote->hashes(summed);
      if (hashes[i].empty()) hashes[i] = entry_hashes(in_memory(*entries[i]), summed);
    } else if (summed) {
      uint64_t sum = 0;
      for (const Hash128& part : hashes[i]) sum += part.low;
      hashes[i] = {hash_of_sum(sum)};
    }
  }
  return hashes;
}

const Entry* digested_entry(const State& state, const std::string& path) {
  const auto found = state.entries().find(path);
  return found == state.entries().end() || found->second.incidental ? nullptr : &found->second;
}

}  // namespace

bool is_summed(const State& state) {
  return std::ranges::any_of(state.entries(), [](const auto& item) { return item.second.sharded; });
}

uint64_t element_sum(DType dtype, const Shape& array, const Box& box, size_t start, Bytes values) {
  const auto width = static_cast<int64_t>(size_of(dtype));
  const int64_t begin = static_cast<int64_t>(start) / width;
  const uint64_t scalars = size_of(dtype) / scalar_size_of(dtype);
  uint64_t sum = 0;
  Overlap(box, Box::whole(array))
      .for_each_run(begin, begin + std::ssize(values) / width, [&](const Overlap::Run& run) {
        sum +=
            sum_scalars(dtype, values.subspan((run.in_first - begin) * width, run.length * width),
                        run.in_second * scalars);
      });
  return sum;
}

std::vector<Hash128> entry_hashes(const Entry& entry, bool summed) {
  return hashes_of({&entry}, summed).front();
}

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
  std::vector<const Entry*> entries;
  for (const auto& [path, entry] : state.entries()) {
    if (!entry.incidental) entries.push_back(&entry);
  }
  const auto hashes = hashes_of(entries, is_summed(state));

  DigestBuilder builder;
  auto next = hashes.begin();
  for (const auto& [path, entry] : state.entries()) {
    if (entry.incidental) continue;
    builder.add_entry(path, entry.dtype, entry.shape);
    for (const Hash128& hash : *next++) builder.add_chunk(hash);
  }
  return builder.digest();
}

Hash128 digest_of(const std::string& path, const Entry& entry) {
  State alone;
  alone.add(path, entry);
  return digest_of(alone);
}

std::vector<std::string> differing_entries(const State& a, const State& b) {
  const bool summed = is_summed(a) || is_summed(b);
  const auto is_same = [&](const Entry* one, const Entry* other) {
    if (one == nullptr || other == nullptr) return one == other;
    return one->dtype == other->dtype && one->shape == other->shape &&
           entry_hashes(*one, summed) == entry_hashes(*other, summed);
  };
  std::set<std::string> paths;
  for (const State* state : {&a, &b}) {
    for (const auto& [path, entry] : state->entries()) paths.insert(path);
  }
  std::vector<std::string> differing;
  for (const std::string& path : paths) {
    if (!is_same(digested_entry(a, path), digested_entry(b, path))) differing.push_back(path);
  }
  return differing;
}

}  // namespace trainback
