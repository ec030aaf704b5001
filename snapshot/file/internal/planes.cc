#include "snapshot/file/internal/planes.h"

#include <limits>

#include "base/vectorized.h"

#ifdef __clang__
#define TRAINBACK_PLANES_ARE_APART _Pragma("clang loop vectorize(assume_safety)")
#else
#define TRAINBACK_PLANES_ARE_APART _Pragma("GCC ivdep")
#endif

namespace trainback::internal {
namespace {

template <class Word>
constexpr int kBits = 8 * sizeof(Word);
template <class Word>
constexpr Word kMagnitude = std::numeric_limits<Word>::max() >> 1;

struct Plain {
  static auto encode(auto word, auto /*base*/) { return word; }
  static auto decode(auto code, auto /*base*/) { return code; }
};

// Moves the sign out of the exponent's byte.
struct Rotated {
  template <class Word>
  static Word encode(Word word, Word /*base*/) {
    return static_cast<Word>(word << 1 | word >> (kBits<Word> - 1));
  }
  template <class Word>
  static Word decode(Word code, Word /*base*/) {
    return static_cast<Word>(code >> 1 | code << (kBits<Word> - 1));
  }
};

// The top bit says whether the sign changed. The rest is the change of magnitude in zigzag order
// (0, -1, 1, -2), so that a small change either way has high bytes of zero.
struct Difference {
  template <class Word>
  static Word encode(Word word, Word base) {
    const auto doubled = static_cast<Word>((word - base) << 1);
    const auto downward = static_cast<Word>(Word{0} - (doubled >> (kBits<Word> - 1)));
    return static_cast<Word>(((doubled ^ downward) & kMagnitude<Word>) |
                             ((word ^ base) & ~kMagnitude<Word>));
  }
  template <class Word>
  static Word decode(Word code, Word base) {
    const auto change =
        static_cast<Word>(((code & kMagnitude<Word>) >> 1) ^ (Word{0} - (code & 1U)));
    return static_cast<Word>(((base + change) & kMagnitude<Word>) |
                             ((code ^ base) & ~kMagnitude<Word>));
  }
};

template <class Word, class Code>
void split(const std::byte* __restrict raw, const std::byte* __restrict base, size_t length,
           std::byte* __restrict planes) {
  TRAINBACK_PLANES_ARE_APART
  for (size_t i = 0; i < length; ++i) {
    const size_t at = i * sizeof(Word);
    const Word code = Code::encode(load<Word>(raw + at), load<Word>(base + at));
    for (size_t p = 0; p < sizeof(Word); ++p) {
      planes[p * length + i] = static_cast<std::byte>(code >> (8 * p));
    }
  }
}

template <class Word, class Code>
void join(const std::byte* __restrict planes, const std::byte* __restrict base, size_t length,
          std::byte* __restrict raw) {
  TRAINBACK_PLANES_ARE_APART
  for (size_t i = 0; i < length; ++i) {
    Word code = 0;
    for (size_t p = 0; p < sizeof(Word); ++p) {
      code |= static_cast<Word>(static_cast<Word>(planes[p * length + i]) << (8 * p));
    }
    const Word word = Code::decode(code, load<Word>(base + i * sizeof(Word)));
    std::memcpy(raw + i * sizeof(Word), &word, sizeof(Word));
  }
}

template <class Visit>
void with_word_and_code(DType dtype, bool has_base, const Visit& visit) {
  const auto with_code = [&]<class Word>(Word word) {
    if (!float_layout(dtype)) return vectorized([&] { visit(word, Plain{}); });
    if (has_base) return vectorized([&] { visit(word, Difference{}); });
    return vectorized([&] { visit(word, Rotated{}); });
  };
  const size_t bytes = scalar_size_of(dtype);
  if (bytes == 1) visit(uint8_t{}, Plain{});
  if (bytes == 2) with_code(uint16_t{});
  if (bytes == 4) with_code(uint32_t{});
  if (bytes == 8) with_code(uint64_t{});
}

}  // namespace

// Without a base, any memory of that length stands in for it, and its values are not used.
void split_planes(DType dtype, Bytes raw, Bytes base, std::byte* planes) {
  const std::byte* before = base.empty() ? raw.data() : base.data();
  with_word_and_code(dtype, !base.empty(), [&]<class Word, class Code>(Word, Code) {
    split<Word, Code>(raw.data(), before, raw.size() / sizeof(Word), planes);
  });
}

void join_planes(DType dtype, const std::byte* planes, Bytes base, std::span<std::byte> raw) {
  const std::byte* before = base.empty() ? planes : base.data();
  with_word_and_code(dtype, !base.empty(), [&]<class Word, class Code>(Word, Code) {
    join<Word, Code>(planes, before, raw.size() / sizeof(Word), raw.data());
  });
}

}  // namespace trainback::internal
