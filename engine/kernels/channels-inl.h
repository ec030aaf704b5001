// Kernels that treat each channel of an image alone: batch norm and pooling. See functions-inl.h.

TRAINBACK_KERNEL void column_moments(const float* a, const float* x, const float* centre,
                                     int64_t rows, int64_t n, float* sums) {
  for_each(n, [&](auto at) {
    Float first = splat(0);
    Float second = splat(0);
    for (int64_t row = 0; row < rows; ++row) {
      const Float centred = at.load(x + row * n) - at.load(centre);
      const Float term = a != nullptr ? at.load(a + row * n) : centred;
      first = first + term;
      second = fma(term, centred, second);
    }
    at.store(sums, first);
    at.store(sums + n, second);
  });
}

TRAINBACK_KERNEL void column_norm(const float* x, ColumnNorm norm, float* y, int64_t rows,
                                  int64_t n) {
  for (int64_t start = 0; start < rows * n; start += n) {
    for_each(n, [&](auto at) {
      const Float normal =
          (at.load(x + start) - at.load(norm.mean)) * at.load(norm.inverse_deviation);
      at.store(y + start, fma(normal, at.load(norm.weight), at.load(norm.bias)));
    });
  }
}

TRAINBACK_KERNEL void column_norm_backward(const float* x, ColumnNorm norm, const float* means,
                                           const float* dy, float* dx, int64_t rows, int64_t n) {
  for (int64_t start = 0; start < rows * n; start += n) {
    for_each(n, [&](auto at) {
      const Float inverse = at.load(norm.inverse_deviation);
      const Float slope = at.load(means + n) * inverse * inverse;
      const Float centred = at.load(x + start) - at.load(norm.mean);
      const Float residual = fma(centred, negate(slope), at.load(dy + start) - at.load(means));
      at.store(dx + start, residual * (inverse * at.load(norm.weight)));
    });
  }
}

// Calls body(corner of the window, start of its output, channels).
template <class Body>
TRAINBACK_INLINE void for_each_window(const Windows& windows, const Body& body) {
  for (int64_t i = 0; i < windows.count; ++i) {
    for_each(windows.channels,
             [&](auto at) { body(windows.corners[i], i * windows.channels, at); });
  }
}

// The first of equal values wins, and a NaN beats any.
TRAINBACK_KERNEL void max_pool(const float* x, const Windows& geometry, float* y, float* winner) {
  const Windows windows = geometry;  // A copy that no store can alias stays in registers.
  for_each_window(windows, [&](int64_t corner, int64_t output, auto at) {
    Float best = at.load(x + corner);
    Float best_place = splat(0);
    Float place = splat(0);
    for (int64_t i = 1; i < windows.size; ++i) {
      const Float value = at.load(x + corner + windows.pixels[i]);
      const auto wins = either(value > best, is_nan(value));
      place = place + splat(1);
      best = select(wins, value, best);
      best_place = select(wins, place, best_place);
    }
    at.store(y + output, best);
    at.store(winner + output, best_place);
  });
}

TRAINBACK_KERNEL void max_pool_backward(const float* dy, const float* winner,
                                        const Windows& geometry, float* dx) {
  const Windows windows = geometry;
  for_each_window(windows, [&](int64_t corner, int64_t output, auto at) {
    const Float gradient = at.load(dy + output);
    const Float best_place = at.load(winner + output);
    Float place = splat(0);
    for (int64_t i = 0; i < windows.size; ++i) {
      float* to = dx + corner + windows.pixels[i];
      at.store(to, at.load(to) + select(place == best_place, gradient, splat(0)));
      place = place + splat(1);
    }
  });
}

TRAINBACK_KERNEL void average_pool(const float* x, const Windows& windows, float* y) {
  for_each_window(windows, [&](int64_t corner, int64_t output, auto at) {
    Float total = splat(0);
    for (int64_t i = 0; i < windows.size; ++i)
      total = total + at.load(x + corner + windows.pixels[i]);
    at.store(y + output, total / splat(static_cast<float>(windows.size)));
  });
}

TRAINBACK_KERNEL void average_pool_backward(const float* dy, const Windows& windows, float* dx) {
  for_each_window(windows, [&](int64_t corner, int64_t output, auto at) {
    const Float share = at.load(dy + output) / splat(static_cast<float>(windows.size));
    for (int64_t i = 0; i < windows.size; ++i) {
      float* to = dx + corner + windows.pixels[i];
      at.store(to, at.load(to) + share);
    }
  });
}
