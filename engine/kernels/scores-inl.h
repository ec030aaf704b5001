// The softmax of attention's scores. A line is short and each of its passes waits for the one
// before, so each pass goes over several lines. See functions-inl.h.

// Parts of vectors are slow, so the passes take in some unseen keys. These first get a value that
// changes no bit of the others' results.
inline int64_t counted_keys(const Queries& queries) {
  return std::min(queries.keys, round_up(queries.seen + queries.count - 1, kSumLanes));
}

// Sets the keys before `end` that a query does not see.
inline void set_unseen(float* scores, const Queries queries, int64_t end, float value) {
  static constexpr auto kPlaces = [] {
    std::array<float, size_t{3} * kSumLanes> places{};
    for (size_t i = 0; i < places.size(); ++i) places[i] = static_cast<float>(i);
    return places;
  }();
  if (queries.seen >= end) return;
  const int64_t start = queries.seen / kSumLanes * kSumLanes;
  for (int64_t i = 0; i < queries.count; ++i) {
    float* line = scores + i * queries.stride + start;
    const Float seen = splat(static_cast<float>(queries.seen + i - start));
    for_each(end - start, [=](auto at) {
      at.store(line, select(at.load(kPlaces.data()) < seen, at.load(line), splat(value)));
    });
  }
}

// Attention's products alone would have to fetch faster than memory delivers.
TRAINBACK_INLINE void fetch_a_little(const Queries& queries, int rows, const float* idle) {
  if (queries.wanted == nullptr) return;
  Lookahead::Piece piece = queries.wanted->take(rows, idle);
  for (int row = 0; row < rows; ++row) piece.fetch_row();
}

inline void weigh_scores(float* scores, const Queries& lines, float scale) {
  const Queries queries = lines;
  const int64_t n = counted_keys(queries);
  const auto line = [&](int64_t i) { return scores + i * queries.stride; };
  float kept[kSumLanes];  // A line's maximum, then the inverse of its sum.
  set_unseen(scores, queries, n, -kInfinity);
  for (int64_t i = 0; i < queries.count; ++i) kept[i] = largest_of(line(i), scale, n);
  for (int64_t i = 0; i < queries.count; ++i) {
    fetch_a_little(queries, 4, scores);
    kept[i] = 1 / exponentiate(line(i), scale, kept[i], line(i), n);
  }
  for (int64_t i = 0; i < queries.count; ++i) multiply_by(kept[i], line(i), n);
  set_unseen(scores, queries, queries.keys, 0);
}

inline void weigh_scores_backward(const float* weights, float* dscores, const Queries& lines,
                                  float scale) {
  const Queries queries = lines;
  const int64_t n = counted_keys(queries);
  float means[kSumLanes];
  set_unseen(dscores, queries, n, -0.0F);
  for (int64_t i = 0, at = 0; i < queries.count; ++i, at += queries.stride) {
    fetch_a_little(queries, 2, dscores);
    means[i] = dot(weights + at, dscores + at, n);
  }
  for (int64_t i = 0, at = 0; i < queries.count; ++i, at += queries.stride)
    weigh_deviations(weights + at, dscores + at, means[i], scale, dscores + at, n);
  set_unseen(dscores, queries, queries.keys, 0);
}
