// Kernels that engine/ops/ needs and the engine's layers do not. See functions-inl.h.

inline void fill(float value, float* y, int64_t n) {
  for_each(n, [&](auto at) { at.store(y, splat(value)); });
}

inline void row_moments(const float* a, const float* x, float centre, int64_t n, float* sums) {
  const auto centred = [&](auto at) { return at.load(x) - splat(centre); };
  const auto term = [&](auto at) { return a != nullptr ? at.load(a) : centred(at); };
  sums[0] = sum_over(n, [&](Float running, auto at) { return running + term(at); });
  sums[1] =
      sum_over(n, [&](Float running, auto at) { return fma(term(at), centred(at), running); });
}

// The sums of column_moments, a line at a time, which suits wide arrays.
inline void line_moments(const float* a, const float* x, const float* centre, int64_t rows,
                         int64_t n, float* sums) {
  fill(0, sums, 2 * n);
  for (int64_t start = 0; start < rows * n; start += n) {
    for_each(n, [=](auto at) {
      const Float centred = at.load(x + start) - at.load(centre);
      const Float term = a != nullptr ? at.load(a + start) : centred;
      at.store(sums, at.load(sums) + term);
      at.store(sums + n, fma(term, centred, at.load(sums + n)));
    });
  }
}

inline void log_softmax(const float* x, float* y, int64_t n) {
  const SoftmaxScale scale = softmax(x, 1, y, n);
  const Float logarithm = log_of(splat(scale.sum));
  for_each(n, [&](auto at) { at.store(y, at.load(x) - splat(scale.max) - logarithm); });
}

inline void log_softmax_backward(const float* y, const float* dy, float* dx, int64_t n) {
  const Float total = splat(-sum(dy, n));
  for_each(n, [&](auto at) { at.store(dx, fma(decay_of(at.load(y)), total, at.load(dy))); });
}

inline void depthwise(const float* x, const float* weight, const float* bias,
                      const Windows& geometry, float* y) {
  const Windows windows = geometry;
  for_each_window(windows, [&](int64_t corner, int64_t output, auto at) {
    Float total = splat(0);
    for (int64_t i = 0; i < windows.size; ++i) {
      total = fma(at.load(x + corner + windows.pixels[i]), at.load(weight + i * windows.channels),
                  total);
    }
    at.store(y + output, bias != nullptr ? total + at.load(bias) : total);
  });
}

inline void depthwise_input_gradient(const float* dy, const float* weight, const Windows& geometry,
                                     float* dx) {
  const Windows windows = geometry;
  for_each_window(windows, [&](int64_t corner, int64_t output, auto at) {
    const Float gradient = at.load(dy + output);
    for (int64_t i = 0; i < windows.size; ++i) {
      float* to = dx + corner + windows.pixels[i];
      at.store(to, fma(gradient, at.load(weight + i * windows.channels), at.load(to)));
    }
  });
}

inline void depthwise_weight_gradient(const float* x, const float* dy, const Windows& geometry,
                                      float* dweight) {
  const Windows windows = geometry;
  for_each_window(windows, [&](int64_t corner, int64_t output, auto at) {
    const Float gradient = at.load(dy + output);
    for (int64_t i = 0; i < windows.size; ++i) {
      float* to = dweight + i * windows.channels;
      at.store(to, fma(gradient, at.load(x + corner + windows.pixels[i]), at.load(to)));
    }
  });
}
