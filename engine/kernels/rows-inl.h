// Kernels that sum along a row, with kSumLanes running sums. See functions-inl.h.

// step(running, at) gives the next running sum.
template <class Step>
TRAINBACK_INLINE float sum_over(int64_t n, const Step& step) {
  return fold(n, 0, step, [](auto a, auto b) { return a + b; });
}

TRAINBACK_KERNEL float sum(const float* x, int64_t n) {
  return sum_over(n, [&](Float running, auto at) { return running + at.load(x); });
}

TRAINBACK_KERNEL float dot(const float* a, const float* b, int64_t n) {
  return sum_over(n, [&](Float running, auto at) { return fma(at.load(a), at.load(b), running); });
}

// Of x * scale. It passes over a NaN, which reaches a softmax's sum all the same.
TRAINBACK_INLINE float largest_of(const float* x, float scale, int64_t n) {
  const auto larger = [](auto a, auto b) { return select(b > a, b, a); };
  return fold(
      n, -kInfinity,
      [&](Float running, auto at) { return larger(running, at.load(x) * splat(scale)); }, larger);
}

// Returns the sum of y.
TRAINBACK_INLINE float exponentiate(const float* x, float scale, float max, float* y, int64_t n) {
  return sum_over(n, [&](Float running, auto at) {
    const Float e = decay_of(at.load(x) * splat(scale) - splat(max));
    at.store(y, e);
    return running + e;
  });
}

TRAINBACK_INLINE void multiply_by(float factor, float* y, int64_t n) {
  for_each(n, [&](auto at) { at.store(y, at.load(y) * splat(factor)); });
}

TRAINBACK_KERNEL SoftmaxScale softmax(const float* x, float scale, float* y, int64_t n) {
  const float max = largest_of(x, scale, n);
  const float total = exponentiate(x, scale, max, y, n);
  multiply_by(1 / total, y, n);
  return {max, total};
}

TRAINBACK_INLINE void weigh_deviations(const float* y, const float* dy, float mean, float scale,
                                       float* dx, int64_t n) {
  for_each(n,
           [&](auto at) { at.store(dx, at.load(y) * (at.load(dy) - splat(mean)) * splat(scale)); });
}

TRAINBACK_KERNEL void softmax_backward(const float* y, const float* dy, float scale, float* dx,
                                       int64_t n) {
  weigh_deviations(y, dy, dot(y, dy, n), scale, dx, n);
}

TRAINBACK_KERNEL void layer_norm(const float* x, const float* weight, const float* bias,
                                 float epsilon, float* y, float* moments, int64_t n) {
  const auto count = static_cast<float>(n);
  const float mean = sum(x, n) / count;
  const float squares = sum_over(n, [&](Float running, auto at) {
    const Float centred = at.load(x) - splat(mean);
    return fma(centred, centred, running);
  });
  const float inverse_deviation = 1 / __builtin_sqrtf(squares / count + epsilon);
  for_each(n, [&](auto at) {
    const Float normal = (at.load(x) - splat(mean)) * splat(inverse_deviation);
    at.store(y, fma(normal, at.load(weight), at.load(bias)));
  });
  moments[0] = mean;
  moments[1] = inverse_deviation;
}

template <bool AddsToParameters>
TRAINBACK_KERNEL void layer_norm_backward(const float* x, const float* weight, const float* moments,
                                          const float* dy, float* dx, float* dweight, float* dbias,
                                          int64_t n) {
  const auto count = static_cast<float>(n);
  const Float mean = splat(moments[0]);
  const Float inverse_deviation = splat(moments[1]);
  const auto normal = [&](auto at) { return (at.load(x) - mean) * inverse_deviation; };
  const auto upstream = [&](auto at) { return at.load(dy) * at.load(weight); };
  const float shift = dot(dy, weight, n) / count;
  const float slope =
      sum_over(n, [&](Float running, auto at) { return fma(upstream(at), normal(at), running); }) /
      count;
  for_each(n, [&](auto at) {
    const Float result =
        fma(normal(at), splat(-slope), upstream(at) - splat(shift)) * inverse_deviation;
    if (AddsToParameters) {
      at.store(dweight, fma(at.load(dy), normal(at), at.load(dweight)));
      at.store(dbias, at.load(dbias) + at.load(dy));
    }
    at.store(dx, result);
  });
}
