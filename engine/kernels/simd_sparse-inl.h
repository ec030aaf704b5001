// The matrix product, for an operand with many zeros, as ReLU, dropout and pooling leave them. Each
// row of a goes by itself, and passes over the terms in which it has a zero.
//
// Such a term changes a chain in two cases only: if its other factor is not finite, or if the chain
// is -0, which may become +0. So the bits are the reference's unless b has a value that is not
// finite, or a chain ends as -0. Both are watched for, and the product is then done again in full.

namespace sparse {

constexpr int kVectors = 8;  // As many chains as keep the FMA units busy.
constexpr int64_t kWidth = int64_t{kVectors} * kLanes;

// A row has a load for each FMA, so b must be in the first-level cache: half a chain of it.
constexpr int64_t kTerms = kChainLength / 2;
constexpr int64_t kRows = 128;

constexpr int64_t kResultFloats = kBlockFloats;

struct Room {
  alignas(64) float panel[kTerms * kWidth];
  float first_halves[kRows * kWidth];
  uint64_t masks[2][kRows];     // For each half and row, a bit for each term that counts.
  float result[kResultFloats];  // Only for a product that is done transposed.
};
static_assert(sizeof(Room) <= sizeof(PackedBlock::room));

TRAINBACK_INLINE uint64_t zeros_among(const float* x, int64_t n) {
  uint64_t zeros = 0;
  const auto look = [&](auto at) {
    uint8_t bits[8] = {};
    hn::StoreMaskBits(Floats(), at.load(x) == splat(0), bits);
    zeros |= (uint64_t{bits[0]} | uint64_t{bits[1]} << 8) << at.i;
  };
  if (n < kTerms) {
    for_each(n, look);
  } else {
    TRAINBACK_UNROLL for (int64_t i = 0; i < kTerms; i += kLanes) look(Whole{i});
  }
  return zeros;
}

HWY_NOINLINE inline void find_terms(const Matrix a, int64_t rows, int64_t terms, uint64_t* masks) {
  const uint64_t all = ~uint64_t{0} >> (kTerms - terms);
  if (a.columns.stride == 1) {
    for (int64_t row = 0; row < rows; ++row)
      masks[row] = ~zeros_among(a.data + row * a.rows.stride, terms) & all;
    return;
  }
  // Each lane gathers the bits of one row, in two words.
  for_each(rows, [&](auto at) {
    const auto shift_in = [&](Word bits, int64_t term) {
      const Float x = at.load(a.data + HWY_MIN(term, terms - 1) * a.columns.stride);
      return bits + bits - to_bits(hn::VecFromMask(Floats(), x == splat(0)));
    };
    Word low = splat_word(0);
    Word high = splat_word(0);
    for (int64_t term = 31; term >= 0; --term) {
      low = shift_in(low, term);
      high = shift_in(high, term + 32);
    }
    uint32_t words[2][kLanes];
    hn::StoreU(low, Words(), words[0]);
    hn::StoreU(high, Words(), words[1]);
    for (int lane = 0; lane < kLanes; ++lane)
      masks[at.i + lane] = ~join_words(words[0][lane], words[1][lane]) & all;
  });
}

// Whether these are whole vectors that can each be loaded at once, as with most patches of images.
inline bool lie_in_vectors(const Axis& columns, int64_t n) {
  for (int64_t j = 0; j < n; ++j) {
    if (j % kLanes != 0 && columns[j] != columns[j - 1] + 1) return false;
  }
  return n % kLanes == 0;
}

// The vectors past the n columns repeat the last one.
inline void pack_listed(const Matrix b, int64_t rows, int64_t n, float* to) {
  int64_t starts[kVectors];
  for (int64_t v = 0; v < kVectors; ++v) starts[v] = b.columns[HWY_MIN(v * kLanes, n - kLanes)];
  for (int64_t row = 0; row < rows; ++row, to += kWidth) {
    const float* from = b.data + b.rows[row];
    TRAINBACK_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      Whole{v * kLanes}.store(to, Whole{starts[v]}.load(from));
    }
  }
}

// Returns whether all of it is finite.
inline bool pack_panel(const Matrix& b, int64_t rows, int64_t n, float* to) {
  b.columns.offsets != nullptr ? pack_listed(b, rows, n, to) : pack<kVectors>(b, rows, n, to);
  Float watched[kVectors];
  TRAINBACK_UNROLL for (Float& one : watched) one = splat(0);
  for (int64_t row = 0; row < rows; ++row, to += kWidth) {
    TRAINBACK_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      watched[v] = fma(Whole{v * kLanes}.load(to), splat(0), watched[v]);
    }
  }
  TRAINBACK_UNROLL for (int v = 1; v < kVectors; ++v) watched[0] = watched[0] + watched[v];
  return hn::AllFalse(Floats(), is_nan(watched[0]));
}

// One half of a chain, for the panel in the room.
struct Pass {
  int64_t rows;
  int64_t columns;
  Matrix a;
  const uint64_t* masks;
  float* c;
  int64_t c_stride;
  bool first;  // Later chains add to c.
  const float* bias;
};

// Returns false if a chain ended as -0.
template <bool Begins, bool Ends>
HWY_NOINLINE bool multiply_half(const Pass p, Room& room, Lookahead& ahead) {
  const hn::RebindToSigned<Floats> integers;
  auto lowest = hn::Zero(integers);  // The bits of -0 are the lowest integer's.
  for (int64_t row = 0; row < p.rows; ++row) {
    constexpr int64_t kFetches = kWidth / Lookahead::kFetchedFloats;
    Lookahead::Piece piece = ahead.take(kFetches, room.panel);
    TRAINBACK_UNROLL for (int i = 0; i < kFetches; ++i) piece.fetch_row();
    float* kept = room.first_halves + row * kWidth;
    Float chains[kVectors];
    const auto each = [&](const auto& body) __attribute__((always_inline)) {
      TRAINBACK_UNROLL for (int64_t v = 0; v < kVectors; ++v) body(Whole{v * kLanes}, chains[v]);
    };
    each([&](Whole at, Float& chain) { chain = Begins ? splat(0) : at.load(kept); });
    const float* a = p.a.data + row * p.a.rows.stride;
    keep_as_is(a);
    for (uint64_t mask = p.masks[row]; mask != 0; mask &= mask - 1) {
      const int64_t term = std::countr_zero(mask);
      const Float factor = splat(a[term * p.a.columns.stride]);
      const float* b = room.panel + term * kWidth;
      keep_as_is(b);
      each([&](Whole at, Float& chain) { chain = fma(factor, at.load(b), chain); });
    }
    if (Ends) each([&](Whole, Float& x) { lowest = hn::Min(lowest, hn::BitCast(integers, x)); });
    float* c = p.c + row * p.c_stride;
    if (Ends && p.columns == kWidth) {
      if (!p.first) each([&](Whole at, Float& chain) { chain = at.load(c) + chain; });
      if (p.bias != nullptr) each([&](Whole at, Float& chain) { chain = chain + at.load(p.bias); });
      each([&](Whole at, Float& chain) { at.store(c, chain); });
      continue;
    }
    each([&](Whole at, Float& chain) { at.store(kept, chain); });
    if (Ends) finish_ragged_row(kept, p.columns, p.first, p.bias, c);
  }
  return hn::AllFalse(integers, lowest == hn::Set(integers, INT32_MIN));
}

// For at most kRows rows.
inline bool multiply_chain(const Product& p, int64_t start, Room& room) {
  const int64_t end = HWY_MIN(start + kChainLength, p.k);
  Lookahead none;
  Lookahead& ahead = p.wanted != nullptr ? *p.wanted : none;
  for (int64_t left = 0; left < p.n; left += kWidth) {
    const Product part = part_of(p, 0, p.m, left, kWidth);
    for (int64_t k = start; k < end; k += kTerms) {
      const int64_t terms = HWY_MIN(kTerms, end - k);
      const Matrix a = p.a.from(0, k);
      uint64_t* masks = room.masks[k == start ? 0 : 1];
      if (left == 0) find_terms(a, p.m, terms, masks);
      const auto multiply = k > start          ? multiply_half<false, true>
                            : k + terms == end ? multiply_half<true, true>
                                               : multiply_half<true, false>;
      const float* bias = end == p.k ? part.bias : nullptr;
      if (!pack_panel(part.b.from(k, 0), terms, part.n, room.panel) ||
          !multiply({p.m, part.n, a, masks, part.c, p.c_stride, start == 0, bias}, room, ahead))
        return false;
    }
  }
  return true;
}

inline bool multiply(const Product& p, Room& room) {
  const int64_t rows = round_up(divide_up(p.m, divide_up(p.m, kRows)), 16);
  for (int64_t top = 0; top < p.m; top += rows) {
    for (int64_t start = 0; start < p.k; start += kChainLength) {
      if (!multiply_chain(part_of(p, top, rows, 0, p.n), start, room)) return false;
    }
  }
  return true;
}

// The time that this way takes over that of the full one, roughly, from a sample of a.
inline float cost(const Product& p) {
  constexpr int kSamples = 64;
  const bool plain = p.a.rows.offsets == nullptr && p.a.columns.offsets == nullptr &&
                     (p.a.rows.stride == 1 || p.a.columns.stride == 1);
  if (!plain || p.m < kTooFewForACopy || p.n < kWidth / 2) return 1;
  int zeros = 0;
  for (uint32_t i = 1; i <= kSamples; ++i) {
    // These points are spread evenly over a square, whatever their number.
    const int64_t row = int64_t{i * 0xC13FA9A9U >> 16} * p.m >> 16;
    const int64_t column = int64_t{i * 0x91E10DA5U >> 16} * p.k >> 16;
    zeros += p.a(row, column) == 0 ? 1 : 0;
    if (i == kSamples / 8 && zeros == 0) return 1;
  }
  const float packing = 12 / static_cast<float>(HWY_MIN(p.m, kRows));
  const float padding = static_cast<float>(round_up(p.n, kWidth)) / static_cast<float>(p.n);
  return (1.2F + packing - static_cast<float>(zeros) / kSamples) * padding;
}

// Returns false if the product is still to be done.
inline bool try_product(const Product& p, PackedBlock& packed) {
  constexpr float kTransposing = 0.15F;
  if (p.k < kTerms || p.m * p.n <= kTooFewForACopy * kTooFewForACopy) return false;
  Room& room = *new (packed.room) Room;
  const Product turned{p.n, p.m, p.k, p.b.transposed(), p.a.transposed(), room.result, p.m};
  const bool listed = p.a.rows.offsets != nullptr;
  const bool can_turn = p.bias == nullptr && p.m * p.n <= kResultFloats &&
                        (listed || (p.a.rows.stride == 1 && p.a.columns.offsets == nullptr));
  const float straight = cost(p);
  if (can_turn && cost(turned) + kTransposing < HWY_MIN(straight, 1.0F) &&
      (!listed || lie_in_vectors(p.a.rows, p.m))) {
    if (!multiply(turned, room)) return false;
    transpose(room.result, p.m, p.n, p.m, p.c, p.c_stride);
    return true;
  }
  return straight < 1 && multiply(p, room);
}

}  // namespace sparse

inline void matmul(const Product& p, PackedBlock& packed) {
  if (!sparse::try_product(p, packed)) return multiply_in_full(p, packed);
  if (p.column_sums != nullptr) multiply_in_full(part_of(p, 0, 0, 0, p.n), packed);
}
