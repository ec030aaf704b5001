// The matrix product. Vectors go across the columns of the result, so each element keeps the one
// fma chain that the reference gives it.
//
// A block of b stays in the second-level cache, which feeds the FMA units at their full rate, while
// strips of a's rows pass it. What costs time is memory further away, so the next strip or the next
// block is fetched beside the arithmetic.

// A tile of the result lives in registers: 6 rows of this many vectors, or 8 rows of fewer.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kPanelWidth = int64_t{kPanelVectors} * kLanes;

constexpr int64_t kTermsInTurn = 16;  // A tile fetches a little ahead before each turn.

constexpr int64_t kBandRows = 24;  // Of a transposed `a`, copied: whole strips of any height.

// A chain of rows that are at most this far apart is spread well enough over the sets of the cache.
constexpr int64_t kNearFloats = 64;

// Of rows that use the same b, or of columns that use the same a.
constexpr int64_t kTooFewForACopy = 32;

// Four rows of each half of a vector at a time, so that no shuffle crosses between the halves.
HWY_NOINLINE inline void transpose(const float* from, int64_t from_stride, int64_t rows,
                                   int64_t columns, float* to, int64_t to_stride) {
  const hn::CappedTag<float, 8> tag;
  constexpr int64_t kRows = HWY_MIN(kLanes, 8);
  const auto load = [&](const float* in) {
    const hn::Full128<float> quad;
#if HWY_TARGET == HWY_NEON
    return hn::LoadU(quad, in);
#else
    return hn::Combine(tag, hn::LoadU(quad, in + 4 * from_stride), hn::LoadU(quad, in));
#endif
  };
  const int64_t whole_rows = rows / kRows * kRows;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t i = 0; i < whole_rows; i += kRows) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      const float* in = from + i * from_stride + j;
      // The next rows are seldom in the cache. Four turns go along one line, and fetch one of each.
      TRAINBACK_UNROLL for (int64_t row = kRows; row < 2 * kRows; row += 4) {
        __builtin_prefetch(in + (row + j / 4 % 4) * from_stride);
      }
      const auto r0 = load(in);
      const auto r1 = load(in + from_stride);
      const auto r2 = load(in + 2 * from_stride);
      const auto r3 = load(in + 3 * from_stride);
      const auto low02 = hn::InterleaveLower(tag, r0, r2);
      const auto low13 = hn::InterleaveLower(tag, r1, r3);
      const auto high02 = hn::InterleaveUpper(tag, r0, r2);
      const auto high13 = hn::InterleaveUpper(tag, r1, r3);
      float* out = to + j * to_stride + i;
      hn::StoreU(hn::InterleaveLower(tag, low02, low13), tag, out);
      hn::StoreU(hn::InterleaveUpper(tag, low02, low13), tag, out + to_stride);
      hn::StoreU(hn::InterleaveLower(tag, high02, high13), tag, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(tag, high02, high13), tag, out + 3 * to_stride);
    }
  }
  for (int64_t i = whole_columns < columns ? 0 : whole_rows; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      to[j * to_stride + i] = from[i * from_stride + j];
    }
  }
}

TRAINBACK_INLINE void want(Lookahead& ahead, const Matrix& from, int64_t rows, int64_t columns) {
  if (from.rows.offsets != nullptr || from.columns.offsets != nullptr) return;
  if (rows == 0 || columns == 0) return;
  if (from.columns.stride == 1) return ahead.add(from.data, from.rows.stride, rows, columns);
  if (from.rows.stride == 1) ahead.add(from.data, from.columns.stride, columns, rows);
}

// Some rows of b, as panels of a tile's width. The last panel is padded with zeros.
struct Panels {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;  // A panel starts at its first column times this.

  const float* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};

// Some whole chains of a product, for some of its columns.
struct Block : Product {
  bool first;  // Later blocks add to c.
  bool last;
  Panels panels;
  Lookahead* ahead;
  bool fetches_strips;
  int64_t next_k;  // Of the block that follows, or 0.
};

template <class At>
TRAINBACK_INLINE void finish_chain(At at, Float chain, bool first, const float* bias, float* c) {
  if (!first) chain = at.load(c) + chain;
  if (bias != nullptr) chain = chain + at.load(bias);
  at.store(c, chain);
}

// Kept out of line: it is the rare case, and would crowd the common one.
HWY_NOINLINE inline void finish_ragged_row(const float* chains, int64_t columns, bool first,
                                           const float* bias, float* c) {
  for_each(columns, [&](auto at) { finish_chain(at, Whole{at.i}.load(chains), first, bias, c); });
}

// Hides a value's origin. GCC would otherwise keep a running address for each row of a tile, and
// then spend more instructions on addresses than it has room for between the FMAs.
template <class T>
TRAINBACK_INLINE void keep_as_is(T& value) {
  asm("" : "+r"(value));
}

// An fma that stays where it is written, in the chain's own register. In an unrolled loop, GCC
// would otherwise put FMAs off until it runs out of registers.
TRAINBACK_INLINE void extend(Float& chain, Float a, Float b) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(chain.raw) : "x"(a.raw), "x"(b.raw));
#else
  chain = fma(a, b, chain);
#endif
}

// How a tile gets from one term to the next. The last two are for panels that lie in one piece.
// Their steps are constants in the loads, which leaves more of a core to its other thread.
enum class Walk : uint8_t { kListed, kStrided, kAlongRows, kDownBand };

// One chain of a few rows of a.
template <int Rows>
struct Strip {
  const float* a_rows[Rows];  // Those past the product's last row repeat it.
  int64_t start;              // In each of them, unless the terms are listed.
  Axis along;
  int64_t length;
};

// Where a tile's chains go.
struct Target {
  float* c;
  int64_t stride;
  bool first;
  const float* bias;  // Only with the last chain.
};

template <int Rows, int Vectors, Walk How>
class Tile {
 public:
  static constexpr int64_t kWidth = int64_t{Vectors} * kLanes;

  // The compiler's own would not be for this instruction set, which NEON's vectors insist on.
  TRAINBACK_INLINE Tile() {}  // NOLINT(modernize-use-equals-default)

  TRAINBACK_INLINE void multiply(const Strip<Rows>& strip, const float* b, int64_t b_stride,
                                 Lookahead& ahead) {
    TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r) {
      TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) chains_[r][v] = splat(0);
    }
    Term term{strip.start, b, strip.along, b_stride};
    int64_t terms = strip.length;
    if (terms >= kTermsInTurn) {
      constexpr int64_t kFetches = HWY_MAX(kWidth / 16, 1);  // In step with the FMAs of a turn.
      Lookahead::Piece piece = ahead.take(terms / kTermsInTurn * kFetches, b);
      do {
        TRAINBACK_UNROLL for (int i = 0; i < kFetches; ++i) piece.fetch_row();
        _Pragma("GCC unroll 1") for (int i = 0; i < kTermsInTurn; i += kUnrolled)
            add<kUnrolled>(strip, term);
      } while ((terms -= kTermsInTurn) >= kTermsInTurn);
    }
    for (; terms > 0; --terms) add<1>(strip, term);
  }

  TRAINBACK_INLINE void finish(const Target& to) {
    if (!to.first) each(to, [](Whole at, Float& chain, float* c) { chain = at.load(c) + chain; });
    if (to.bias != nullptr)
      each(to, [&](Whole at, Float& chain, float*) { chain = chain + at.load(to.bias); });
    each(to, [](Whole at, Float& chain, float* c) { at.store(c, chain); });
  }

 private:
  static constexpr bool kConstantSteps = How == Walk::kAlongRows || How == Walk::kDownBand;
  static constexpr int kUnrolled = HWY_TARGET == HWY_AVX2 && kConstantSteps ? 4 : 2;

  struct Term {
    int64_t in_row;
    const float* b;
    Axis along;
    int64_t b_stride;
  };

  template <int Terms>
  TRAINBACK_INLINE void add(const Strip<Rows>& strip, Term& term) {
    constexpr int64_t kStep = How == Walk::kDownBand ? kBandRows : 1;
    TRAINBACK_UNROLL for (int i = 0; i < Terms; ++i) {
      if (How == Walk::kListed) term.in_row = *term.along.offsets++;
      if (!kConstantSteps || i == 0) {
        keep_as_is(term.in_row);
        keep_as_is(term.b);
      }
      Float b_row[Vectors];
      TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) {
        b_row[v] = Whole{v * kLanes}.load(term.b);
      }
      TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r) {
        const Float factor = splat(strip.a_rows[r][term.in_row]);
        TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) extend(chains_[r][v], factor, b_row[v]);
      }
      term.b += kConstantSteps ? kWidth : term.b_stride;
      term.in_row += kConstantSteps ? kStep : term.along.stride;
    }
  }

  // Calls body(place in the row, chain, row of c).
  template <class Body>
  TRAINBACK_INLINE void each(const Target& to, const Body& body) {
    float* c = to.c;
    TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r, c += to.stride) {
      keep_as_is(c);
      TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) {
        body(Whole{v * kLanes}, chains_[r][v], c);
      }
    }
  }

  Float chains_[Rows][Vectors];
};

// One chain for `rows` rows of the result, across the block.
template <int Rows, int Vectors, Walk How>
TRAINBACK_INLINE void multiply_strip(const Block& p, const Strip<Rows>& strip, int64_t rows,
                                     const float* b, Target to) {
  Tile<Rows, Vectors, How> tile;
  for (int64_t columns = p.n; columns > 0; columns -= tile.kWidth) {
    tile.multiply(strip, b, p.panels.row_stride, *p.ahead);
    if (HWY_LIKELY(rows == Rows && columns >= tile.kWidth)) {
      tile.finish(to);
    } else {
      float spilled[Rows * tile.kWidth];
      tile.finish({spilled, tile.kWidth, true, nullptr});
      for (int64_t r = 0; r < rows; ++r) {
        finish_ragged_row(spilled + r * tile.kWidth, HWY_MIN(tile.kWidth, columns), to.first,
                          to.bias, to.c + r * to.stride);
      }
    }
    b += tile.kWidth * p.panels.column_stride;
    to.c += tile.kWidth;
    if (to.bias != nullptr) to.bias += tile.kWidth;
  }
}

// The result's rows from `top` to `bottom`, for an `a` that starts at `top`.
template <int Rows, int Vectors, Walk How>
HWY_NOINLINE void multiply_strips(Block& p, const Matrix& a, int64_t top, int64_t bottom) {
  Strip<Rows> strip;
  for (int64_t row = top; row < bottom; row += Rows) {
    if (p.fetches_strips) {
      p.ahead->clear();
      want(*p.ahead, p.a.from(row + Rows, 0), Rows, p.k);
      p.ahead->add(p.c + (row + Rows) * p.c_stride, p.c_stride, Rows, p.n);
    }
    const int64_t rows = HWY_MIN(int64_t{Rows}, bottom - row);
    if (HWY_LIKELY(rows == Rows && a.rows.offsets == nullptr)) {
      const float* first = a.data + (row - top) * a.rows.stride;
      TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r, first += a.rows.stride) {
        keep_as_is(first);
        strip.a_rows[r] = first;
      }
    } else {
      TRAINBACK_UNROLL for (int64_t r = 0; r < Rows; ++r) {
        int64_t number = row - top + HWY_MIN(r, rows - 1);
        keep_as_is(number);
        strip.a_rows[r] = a.data + a.rows[number];
      }
    }
    for (int64_t start = 0; start < p.k; start += kChainLength) {
      strip.start = start * a.columns.stride;
      strip.along = a.columns.from(start);
      strip.length = HWY_MIN(kChainLength, p.k - start);
      multiply_strip<Rows, Vectors, How>(
          p, strip, rows, p.panels.at(start, 0),
          {p.c + row * p.c_stride, p.c_stride, p.first && start == 0,
           p.last && start + strip.length == p.k ? p.bias : nullptr});
    }
  }
}

template <int Vectors, Walk How>
void multiply_rows(Block& p, const Matrix& a, int64_t top, int64_t rows) {
  constexpr int kRows = Vectors == kPanelVectors ? 6 : 8;
  // Two rows alone would wait on their own results, so 6 and 2 become 4 and 4.
  int64_t rest = rows % kRows;
  if (kRows == 6 && rest > 0 && rest <= 2 && rows > kRows) {
    rest += kRows;
  } else if (rest > 4) {
    rest = 0;
  }
  const int64_t tall = rows - rest;
  constexpr Walk kForRest = How == Walk::kListed ? How : Walk::kStrided;
  constexpr Walk kForTall = kRows == 6 ? How : kForRest;  // Constant steps for the common tile.
  if (tall > 0) {
    const bool in_one_piece = p.panels.row_stride == int64_t{Vectors} * kLanes;
    (in_one_piece ? multiply_strips<kRows, Vectors, kForTall>
                  : multiply_strips<kRows, Vectors, kForRest>)(p, a, top, top + tall);
  }
  if (rest > 0) multiply_strips<4, Vectors, kForRest>(p, a.from(tall, 0), top + tall, top + rows);
}

// A strip of a transposed `a` has a line for each k, and lines that are far apart fall into few
// sets of the cache. So bands of such an `a` are copied, if enough tiles then use them. Each band
// fetches the next, and its share of the next block of b: more at once would crowd the cache.
template <int Vectors>
void multiply_block(Block& p) {
  if (p.a.columns.offsets != nullptr) return multiply_rows<Vectors, Walk::kListed>(p, p.a, 0, p.m);
  if (p.a.columns.stride == 1) return multiply_rows<Vectors, Walk::kAlongRows>(p, p.a, 0, p.m);
  if (p.a.rows.stride != 1 || p.a.columns.stride <= kNearFloats || p.k > kChainLength ||
      p.n <= kTooFewForACopy || p.m < kBandRows)
    return multiply_rows<Vectors, Walk::kStrided>(p, p.a, 0, p.m);
  HWY_ALIGN float band[kChainLength * kBandRows];
  const hn::CappedTag<float, 8> tag;
  const int64_t stride = p.a.columns.stride;
  const int64_t length = p.k;
  for (int64_t top = 0; top < p.m; top += kBandRows) {
    const int64_t start = HWY_MIN(top, p.m - kBandRows);  // The last band may overlap another.
    const float* from = p.a.data + start;
    for (int64_t k = 0; k < length; ++k) {
      TRAINBACK_UNROLL for (size_t i = 0; i < kBandRows; i += hn::MaxLanes(tag)) {
        hn::Store(hn::LoadU(tag, from + k * stride + i), tag, band + k * kBandRows + i);
      }
    }
    if (p.wanted == nullptr && start == top) {
      const int64_t share = divide_up(p.next_k, p.m / kBandRows);
      p.ahead->clear();
      want(*p.ahead, p.a.from(top + kBandRows, 0), kBandRows, length);
      want(*p.ahead, p.b.from(length + top / kBandRows * share, 0), share, p.n);
      if (top + 2 * kBandRows > p.m) want(*p.ahead, p.a.from(0, length), kBandRows, p.next_k);
    }
    const Matrix a = Matrix::row_major(band + top - start, kBandRows).transposed();
    multiply_rows<Vectors, Walk::kDownBand>(p, a, top, HWY_MIN(kBandRows, p.m - top));
  }
}

// Goes down `Count` panels side by side, since the sums of one would wait on each other. It adds up
// their columns if the product asks for that, and may lay them out as it goes.
template <int Count, int Vectors, bool Packs>
void sweep_panels(const Block& p, int64_t left, float* packed) {
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  const Panels panels = p.panels;
  const int64_t rows = p.k;
  Float chains[Count * Vectors];
  TRAINBACK_UNROLL for (Float& chain : chains) chain = splat(0);
  for (int64_t k = 0; k < rows; ++k) {
    TRAINBACK_UNROLL for (int64_t v = 0; v < int64_t{Count} * Vectors; ++v) {
      const int64_t column = left + v / Vectors * kWidth;
      const Whole at{v % Vectors * kLanes};
      const Float x = at.load(panels.at(k, column));
      chains[v] = chains[v] + x;
      if (Packs) at.store(packed + column * rows + k * kWidth, x);
    }
  }
  if (p.column_sums == nullptr) return;
  float spilled[Count * kWidth];
  TRAINBACK_UNROLL for (int64_t v = 0; v < int64_t{Count} * Vectors; ++v) {
    Whole{v * kLanes}.store(spilled, chains[v]);
  }
  finish_ragged_row(spilled, HWY_MIN(Count * kWidth, p.n - left), p.first, nullptr,
                    p.column_sums + left);
}

template <int Vectors, bool Packs>
HWY_NOINLINE void sweep(const Block& p, float* packed) {
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  int64_t left = 0;
  for (; left + 4 * kWidth <= p.n; left += 4 * kWidth)
    sweep_panels<4, Vectors, Packs>(p, left, packed);
  for (; left + 2 * kWidth <= p.n; left += 2 * kWidth)
    sweep_panels<2, Vectors, Packs>(p, left, packed);
  for (; left < p.n; left += kWidth) sweep_panels<1, Vectors, Packs>(p, left, packed);
}

template <int Vectors>
HWY_NOINLINE void pack(const Matrix b, int64_t rows, int64_t n, float* to) {
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  for (int64_t left = 0; left < n; left += kWidth, to += rows * kWidth) {
    const int64_t columns = HWY_MIN(kWidth, n - left);
    const float* from = b.from(0, left).data;
    if (columns < kWidth) std::memset(to, 0, rows * kWidth * sizeof(float));
    if (b.columns.stride != 1) {
      transpose(from, b.columns.stride, columns, rows, to, kWidth);
      continue;
    }
    for (int64_t row = 0; row < rows; ++row, from += b.rows.stride) {
      if (columns < kWidth) {
        std::copy_n(from, columns, to + row * kWidth);
        continue;
      }
      TRAINBACK_UNROLL for (int64_t j = 0; j < kWidth; j += kLanes) {
        Whole{j}.store(to + row * kWidth, Whole{j}.load(from));
      }
    }
  }
}

// For at most kBlockColumns.
template <int Vectors>
void multiply_columns(const Product& p, PackedBlock& packed) {
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  // A copy of b pays the more, the more rows use it and the further apart its own rows are.
  const bool copy_pays = p.m > kTooFewForACopy && p.m * p.b.rows.stride > 64 * kChainLength &&
                         p.b.rows.stride != kWidth;
  const bool whole_panels = p.b.columns.stride == 1 && p.n % kWidth == 0;
  // Once there is a copy, few rows use it too.
  const bool in_place = whole_panels && !copy_pays && packed.source.data != p.b.data;
  // Each strip of a is then read in one go, and each row of the result is finished in the cache.
  const bool at_once = p.a.rows.stride != 1 && p.k * round_up(p.n, kWidth) <= kBlockFloats &&
                       p.m > kTooFewForACopy && p.column_sums == nullptr;
  const int64_t depth = at_once ? p.k : kChainLength;
  Lookahead own;
  for (int64_t start = 0; start < p.k; start += depth) {
    const int64_t end = HWY_MIN(start + depth, p.k);
    Block block{p, start == 0, end == p.k};
    block.k = end - start;
    block.a = p.a.from(0, start);
    block.b = p.b.from(start, 0);
    block.ahead = p.wanted != nullptr ? p.wanted : &own;
    block.fetches_strips = p.wanted == nullptr && depth >= p.k && p.a.rows.stride != 1;
    own.clear();
    block.next_k = HWY_MIN(depth, p.k - end);
    if (block.next_k > 0) {
      want(own, p.a.from(0, end), p.m, block.next_k);
      want(own, p.b.from(end, 0), block.next_k, p.n);
    }
    block.panels = {block.b.data, p.b.rows.stride, 1};
    bool summed = p.column_sums == nullptr;
    if (!in_place) {
      const PackedBlock::Source source{block.b.data, block.k, p.n};
      if (std::exchange(packed.source, source) != source) {
        whole_panels ? sweep<Vectors, true>(block, packed.values)
                     : pack<Vectors>(block.b, block.k, p.n, packed.values);
        summed |= whole_panels;
      }
      block.panels = {packed.values, kWidth, block.k};
    }
    if (!summed) sweep<Vectors, false>(block, nullptr);
    multiply_block<Vectors>(block);
  }
}

inline void multiply_in_full(const Product& p, PackedBlock& packed) {
  for (int64_t left = 0; left < p.n;) {
    int64_t columns = HWY_MIN(kBlockColumns, p.n - left);
    // A last panel that is half empty gets narrower tiles.
    if (columns > kPanelWidth && columns % kPanelWidth <= kPanelWidth / 2)
      columns -= columns % kPanelWidth;
    const auto multiply = columns > kPanelWidth / 2 ? multiply_columns<kPanelVectors>
                          : columns > kLanes        ? multiply_columns<kPanelVectors / 2>
                                                    : multiply_columns<1>;
    multiply(part_of(p, 0, p.m, left, columns), packed);
    left += columns;
  }
}
