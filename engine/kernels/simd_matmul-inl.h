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

// One chain of a few rows of a.
template <int Rows>
struct Strip {
  const float* a_rows[Rows];  // Those past `rows` repeat the last one, and are not stored.
  Axis along;
  int64_t rows;
  int64_t length;
  const float* b;
  float* c;
  bool first;
  const float* bias;  // Only with the last chain.
};

template <int Rows, int Vectors>
class Tile {
 public:
  static constexpr int64_t kWidth = int64_t{Vectors} * kLanes;

  // The compiler's own would not be for this instruction set, which NEON's vectors insist on.
  TRAINBACK_INLINE Tile() {}  // NOLINT(modernize-use-equals-default)

  template <bool Listed>
  TRAINBACK_INLINE void multiply(const Strip<Rows>& strip, int64_t left, Block& p) {
    const float* a_rows[Rows];
    TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r) {
      a_rows[r] = strip.a_rows[r];
      TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) chains_[r][v] = splat(0);
    }
    const float* b = strip.b + left * p.panels.column_stride;
    const int64_t b_stride = p.panels.row_stride;
    const uint32_t* listed = strip.along.offsets;
    const int64_t a_stride = strip.along.stride;
    int64_t in_row = 0;
    const auto add_term = [&]() __attribute__((always_inline)) {
      if (Listed) in_row = *listed++;
      keep_as_is(in_row);
      keep_as_is(b);
      add_products(a_rows, in_row, b);
      b += b_stride;
      in_row += a_stride;
    };
    int64_t terms = strip.length;
    if (terms >= kTermsInTurn) {
      constexpr int64_t kFetches = HWY_MAX(kWidth / 16, 1);  // In step with the FMAs of a turn.
      Lookahead::Piece piece = p.ahead->take(terms / kTermsInTurn * kFetches, b);
      do {
        TRAINBACK_UNROLL for (int i = 0; i < kFetches; ++i) piece.fetch_row();
        // Unrolled any further, GCC runs out of registers.
        _Pragma("GCC unroll 1") for (int i = 0; i < kTermsInTurn; i += 2) {
          add_term();
          add_term();
        }
      } while ((terms -= kTermsInTurn) >= kTermsInTurn);
    }
    for (; terms > 0; --terms) add_term();
  }

  TRAINBACK_INLINE void finish(const Strip<Rows>& strip, int64_t left, const Block& p) {
    const float* bias = strip.bias != nullptr ? strip.bias + left : nullptr;
    float* c = strip.c + left;
    const int64_t stride = p.c_stride;
    const auto store = [](Whole at, Float& chain, float* to) { at.store(to, chain); };
    if (HWY_LIKELY(strip.rows == Rows && left + kWidth <= p.n)) {
      if (!strip.first)
        each(c, stride, [](Whole at, Float& chain, float* to) { chain = at.load(to) + chain; });
      if (bias != nullptr)
        each(c, stride, [&](Whole at, Float& chain, float*) { chain = chain + at.load(bias); });
      return each(c, stride, store);
    }
    float spilled[Rows * kWidth];
    each(spilled, kWidth, store);
    for (int64_t r = 0; r < strip.rows; ++r) {
      finish_ragged_row(spilled + r * kWidth, HWY_MIN(kWidth, p.n - left), strip.first, bias,
                        c + r * stride);
    }
  }

 private:
  TRAINBACK_INLINE void add_products(const float* const* a_rows, int64_t in_row, const float* b) {
    Float b_row[Vectors];
    TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) b_row[v] = Whole{v * kLanes}.load(b);
    TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r) {
      const Float factor = splat(a_rows[r][in_row]);
      TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) {
        chains_[r][v] = fma(factor, b_row[v], chains_[r][v]);
      }
    }
  }

  // Calls body(place in the row, chain, row of c).
  template <class Body>
  TRAINBACK_INLINE void each(float* c, int64_t stride, const Body& body) {
    TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r, c += stride) {
      keep_as_is(c);
      TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) {
        body(Whole{v * kLanes}, chains_[r][v], c);
      }
    }
  }

  Float chains_[Rows][Vectors];
};

// The result's rows from `top` to `bottom`, for an `a` that starts at `top`.
template <int Rows, int Vectors, bool Listed>
HWY_NOINLINE void multiply_strips(Block& p, const Matrix& a, int64_t top, int64_t bottom) {
  Strip<Rows> strip;
  for (int64_t row = top; row < bottom; row += Rows) {
    if (p.fetches_strips) {
      p.ahead->clear();
      want(*p.ahead, p.a.from(row + Rows, 0), Rows, p.k);
      p.ahead->add(p.c + (row + Rows) * p.c_stride, p.c_stride, Rows, p.n);
    }
    strip.rows = HWY_MIN(int64_t{Rows}, bottom - row);
    strip.c = p.c + row * p.c_stride;
    for (int64_t start = 0; start < p.k; start += kChainLength) {
      const float* chain = a.from(0, start).data;
      TRAINBACK_UNROLL for (int64_t r = 0; r < Rows; ++r) {
        strip.a_rows[r] = chain + a.rows[row - top + HWY_MIN(r, strip.rows - 1)];
      }
      strip.along = a.columns.from(start);
      strip.length = HWY_MIN(kChainLength, p.k - start);
      strip.b = p.panels.at(start, 0);
      strip.first = p.first && start == 0;
      strip.bias = p.last && start + strip.length == p.k ? p.bias : nullptr;
      Tile<Rows, Vectors> tile;
      for (int64_t left = 0; left < p.n; left += tile.kWidth) {
        tile.template multiply<Listed>(strip, left, p);
        tile.finish(strip, left, p);
      }
    }
  }
}

template <int Vectors, bool Listed>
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
  if (tall > 0) multiply_strips<kRows, Vectors, Listed>(p, a, top, top + tall);
  if (rest > 0) multiply_strips<4, Vectors, Listed>(p, a.from(tall, 0), top + tall, top + rows);
}

// A strip of a transposed `a` has a line for each k, and lines that are far apart fall into few
// sets of the cache. So bands of such an `a` are copied, if enough tiles then use them. Each band
// fetches the next, and its share of the next block of b: more at once would crowd the cache.
template <int Vectors>
void multiply_block(Block& p) {
  if (p.a.columns.offsets != nullptr) return multiply_rows<Vectors, true>(p, p.a, 0, p.m);
  int64_t top = 0;
  if (p.a.rows.stride == 1 && p.a.columns.stride > kNearFloats && p.k <= kChainLength &&
      p.n > kTooFewForACopy) {
    constexpr int64_t kBand = 24;  // Whole strips of any height.
    HWY_ALIGN float band[kChainLength * kBand];
    const hn::CappedTag<float, 8> tag;
    const int64_t stride = p.a.columns.stride;
    const int64_t length = p.k;
    for (; top + kBand <= p.m; top += kBand) {
      const float* from = p.a.data + top;
      for (int64_t k = 0; k < length; ++k) {
        TRAINBACK_UNROLL for (size_t i = 0; i < kBand; i += hn::MaxLanes(tag)) {
          hn::Store(hn::LoadU(tag, from + k * stride + i), tag, band + k * kBand + i);
        }
      }
      if (p.wanted == nullptr) {
        const int64_t share = divide_up(p.next_k, p.m / kBand);
        p.ahead->clear();
        want(*p.ahead, p.a.from(top + kBand, 0), kBand, length);
        want(*p.ahead, p.b.from(length + top / kBand * share, 0), share, p.n);
        if (top + 2 * kBand > p.m) want(*p.ahead, p.a.from(0, length), kBand, p.next_k);
      }
      multiply_rows<Vectors, false>(p, Matrix::row_major(band, kBand).transposed(), top, kBand);
    }
  }
  multiply_rows<Vectors, false>(p, p.a.from(top, 0), top, p.m - top);
}

// Of `Count` panels side by side, since the sums of one would wait on each other.
template <int Count, int Vectors>
void sum_columns(const Block& p, int64_t left) {
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  Float chains[Count * Vectors];
  TRAINBACK_UNROLL for (Float& chain : chains) chain = splat(0);
  for (int64_t k = 0; k < p.k; ++k) {
    TRAINBACK_UNROLL for (int64_t v = 0; v < int64_t{Count} * Vectors; ++v) {
      const float* row = p.panels.at(k, left + v / Vectors * kWidth);
      chains[v] = chains[v] + Whole{v % Vectors * kLanes}.load(row);
    }
  }
  float spilled[Count * kWidth];
  TRAINBACK_UNROLL for (int64_t v = 0; v < int64_t{Count} * Vectors; ++v) {
    Whole{v * kLanes}.store(spilled, chains[v]);
  }
  finish_ragged_row(spilled, HWY_MIN(Count * kWidth, p.n - left), p.first, nullptr,
                    p.column_sums + left);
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
  const bool in_place = p.b.columns.stride == 1 && p.n % kWidth == 0 && !copy_pays;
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
    if (in_place) {
      block.panels = {block.b.data, p.b.rows.stride, 1};
    } else {
      const PackedBlock::Source source{block.b.data, block.k, p.n};
      if (std::exchange(packed.source, source) != source)
        pack<Vectors>(block.b, block.k, p.n, packed.values);
      block.panels = {packed.values, kWidth, block.k};
    }
    if (p.column_sums != nullptr) {
      int64_t left = 0;
      for (; left + 2 * kWidth <= p.n; left += 2 * kWidth) sum_columns<2, Vectors>(block, left);
      for (; left < p.n; left += kWidth) sum_columns<1, Vectors>(block, left);
    }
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
