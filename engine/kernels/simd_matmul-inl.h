// The matrix product. Vectors go across the columns of the result, so each element keeps the one
// fma chain that the reference gives it. One chain's worth of b is copied into a panel that stays
// in the first-level cache; a is read where it is, one broadcast at a time.

// A block of the result lives in registers: 6 rows of this many vectors, or 8 rows of fewer.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kPanelWidth = int64_t{kPanelVectors} * kLanes;

inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                      float* to, int64_t to_stride) {
  const hn::Full128<float> quad;
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t i = 0; i < whole_rows; i += 4) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      const float* in = from + i * from_stride + j;
      const auto r0 = hn::LoadU(quad, in);
      const auto r1 = hn::LoadU(quad, in + from_stride);
      const auto r2 = hn::LoadU(quad, in + 2 * from_stride);
      const auto r3 = hn::LoadU(quad, in + 3 * from_stride);
      const auto low02 = hn::InterleaveLower(quad, r0, r2);
      const auto low13 = hn::InterleaveLower(quad, r1, r3);
      const auto high02 = hn::InterleaveUpper(quad, r0, r2);
      const auto high13 = hn::InterleaveUpper(quad, r1, r3);
      float* out = to + j * to_stride + i;
      hn::StoreU(hn::InterleaveLower(quad, low02, low13), quad, out);
      hn::StoreU(hn::InterleaveUpper(quad, low02, low13), quad, out + to_stride);
      hn::StoreU(hn::InterleaveLower(quad, high02, high13), quad, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(quad, high02, high13), quad, out + 3 * to_stride);
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      to[j * to_stride + i] = from[i * from_stride + j];
    }
  }
}

// One chain of the product, for some of its columns.
struct Panel {
  const float* b;  // `length` rows, each padded with zeros to whole vectors.
  int64_t length;
  int64_t columns;
  const int64_t* a_offsets;  // Of this chain's elements within a row of a.
  bool first;                // Later chains add to c.
  const float* bias;         // Only with the last chain.
};

template <int Vectors>
TRAINBACK_INLINE void pack(const Matrix& b, int64_t length, int64_t columns, float* to) {
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  if (b.columns.stride == 1 && columns == kWidth) {
    for (int64_t k = 0; k < length; ++k) {
      TRAINBACK_UNROLL for (int64_t j = 0; j < kWidth; j += kLanes) {
        Whole{j}.store(to + k * kWidth, Whole{j}.load(b.data + k * b.rows.stride));
      }
    }
    return;
  }
  if (columns < kWidth) std::memset(to, 0, length * kWidth * sizeof(float));
  if (b.columns.stride != 1) {
    transpose(b.data, b.columns.stride, columns, length, to, kWidth);
    return;
  }
  for (int64_t k = 0; k < length; ++k) {
    for_each(columns, [&](auto at) {
      Whole{at.i}.store(to + k * kWidth, at.load(b.data + k * b.rows.stride));
    });
  }
}

template <class At>
TRAINBACK_INLINE void finish_chain(At at, Float chain, bool first, const float* bias, float* c) {
  if (!first) chain = at.load(c) + chain;
  if (bias != nullptr) chain = chain + at.load(bias);
  at.store(c, chain);
}

// Kept out of line: it is the rare case, and would crowd the common one.
HWY_NOINLINE inline void finish_ragged_row(const float* chains, const Panel& panel, float* c) {
  for_each(panel.columns, [&](auto at) {
    finish_chain(at, Whole{at.i}.load(chains), panel.first, panel.bias, c);
  });
}

// Rows past `rows` repeat the last one, and are not stored.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_block(const Matrix& a, int64_t first_row, int64_t rows,
                                 const Panel& panel, float* c, int64_t c_stride) {
  const float* a_rows[Rows];
  Float chains[Rows][Vectors];
  TRAINBACK_UNROLL for (int64_t r = 0; r < Rows; ++r) {
    a_rows[r] = a.data + a.rows[first_row + (r < rows ? r : rows - 1)];
    TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) chains[r][v] = splat(0);
  }
  const float* b = panel.b;
  const int64_t* offset = panel.a_offsets;
  const int64_t* const end = offset + panel.length;
  do {
    Float b_row[Vectors];
    TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v, b += kLanes) b_row[v] =
        hn::LoadU(Floats(), b);
    TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r) {
      const Float factor = splat(a_rows[r][*offset]);
      TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) chains[r][v] =
          fma(factor, b_row[v], chains[r][v]);
    }
  } while (++offset != end);

  if (panel.columns == int64_t{Vectors} * kLanes) {
    const bool first = panel.first;
    const float* bias = panel.bias;
    TRAINBACK_UNROLL for (int64_t r = 0; r < Rows; ++r) {
      if (r >= rows) break;
      TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) {
        finish_chain(Whole{v * kLanes}, chains[r][v], first, bias, c + r * c_stride);
      }
    }
    return;
  }
  float spilled[Rows][Vectors * kLanes];
  TRAINBACK_UNROLL for (int r = 0; r < Rows; ++r) {
    TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) Whole{v * kLanes}.store(spilled[r],
                                                                                   chains[r][v]);
  }
  for (int64_t r = 0; r < rows; ++r) finish_ragged_row(spilled[r], panel, c + r * c_stride);
}

template <int Vectors>
TRAINBACK_INLINE void sum_columns(Panel panel, float* sums) {
  Float chains[Vectors];
  TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) chains[v] = splat(0);
  for (int64_t k = 0; k < panel.length; ++k) {
    TRAINBACK_UNROLL for (int v = 0; v < Vectors; ++v) {
      chains[v] = chains[v] + Whole{(k * Vectors + v) * kLanes}.load(panel.b);
    }
  }
  float spilled[Vectors * kLanes];
  TRAINBACK_UNROLL for (int64_t v = 0; v < Vectors; ++v) Whole{v * kLanes}.store(spilled,
                                                                                 chains[v]);
  panel.bias = nullptr;
  finish_ragged_row(spilled, panel, sums);
}

template <int Vectors>
void multiply_columns(const Product& p, int64_t left, int64_t columns) {
  constexpr int kRows = Vectors == kPanelVectors ? 6 : 8;
  constexpr int64_t kWidth = int64_t{Vectors} * kLanes;
  HWY_ALIGN float packed[kChainLength * kWidth];
  int64_t a_offsets[kChainLength];
  for (int64_t start = 0; start < p.k; start += kChainLength) {
    const int64_t length = HWY_MIN(kChainLength, p.k - start);
    const Matrix b = p.b.from(start, left);
    const bool in_place = b.columns.stride == 1 && b.rows.stride == kWidth && columns == kWidth;
    if (!in_place) pack<Vectors>(b, length, columns, packed);
    for (int64_t k = 0; k < length; ++k) a_offsets[k] = p.a.columns[start + k];
    const bool biased = p.bias != nullptr && start + length == p.k;
    const Panel panel{in_place ? b.data : packed,      length, columns, a_offsets, start == 0,
                      biased ? p.bias + left : nullptr};
    if (p.column_sums != nullptr) sum_columns<Vectors>(panel, p.column_sums + left);
    for (int64_t row = 0; row < p.m; row += kRows) {
      const int64_t rows = HWY_MIN(int64_t{kRows}, p.m - row);
      const auto block = rows > 4   ? multiply_block<kRows, Vectors>
                         : rows > 2 ? multiply_block<4, Vectors>
                                    : multiply_block<2, Vectors>;
      block(p.a, row, rows, panel, p.c + row * p.c_stride + left, p.c_stride);
    }
  }
}

inline void matmul(const Product& p) {
  for (int64_t left = 0; left < p.n; left += kPanelWidth) {
    const int64_t columns = HWY_MIN(kPanelWidth, p.n - left);
    const auto multiply = columns > kPanelWidth / 2 ? multiply_columns<kPanelVectors>
                          : columns > kLanes        ? multiply_columns<kPanelVectors / 2>
                                                    : multiply_columns<1>;
    multiply(p, left, columns);
  }
}
