// The formulas of formulas.h. The includer defines the helpers and the elementary functions of
// functions-inl.h, and `Real`, the type of an element. ops/pointwise.cc does so for float64.

TRAINBACK_INLINE Float constant(double x) { return splat(static_cast<Real>(x)); }

// Unlike sigmoid_of, it keeps the small results, whose logarithm a script may take.
TRAINBACK_INLINE Float logistic(Float x) {
  const Float e = exp_of(negate(magnitude(x)));
  return select(x < splat(0), e, splat(1)) / (splat(1) + e);
}

TRAINBACK_INLINE Float expm1_of(Float x) {
  const Float t = tanh_of(x * splat(0.5F));
  return select(magnitude(x) < splat(1), (t + t) / (splat(1) - t), exp_of(x) - splat(1));
}

TRAINBACK_INLINE Float log1p_of(Float x) {
  const Float sum = splat(1) + x;
  const Float lost = (x - (sum - splat(1))) / sum;  // By the addition's rounding.
  return log_of(sum) + select(is_nan(lost), splat(0), lost);
}

TRAINBACK_INLINE Float gaussian_share(Float x) {
  return fma(erf_of(x * constant(0.7071067811865476)), splat(0.5F), splat(0.5F));
}

// (1 + tanh(u)) / 2 is the sigmoid of 2 u, and these give 2 u and its slope.
constexpr double kGeluLinear = 1.5957691216057308;
constexpr double kGeluCubic = kGeluLinear * 0.044715;

TRAINBACK_INLINE Float gelu_tanh_share(Float x) {
  return sigmoid_of(x * fma(x * x, constant(kGeluCubic), constant(kGeluLinear)));
}

TRAINBACK_INLINE Float gelu_tanh_slope(Float x) {
  const Float s = gelu_tanh_share(x);
  const Float inner = fma(x * x, constant(3 * kGeluCubic), constant(kGeluLinear));
  return fma(s * (splat(1) - s) * x, inner, s);
}

TRAINBACK_INLINE Float gelu_slope(Float x) {
  const Float density = decay_of(x * x * splat(-0.5F)) * constant(0.3989422804014327);
  return fma(x, density, gaussian_share(x));
}

TRAINBACK_INLINE Float silu_slope(Float x) {
  const Float s = sigmoid_of(x);
  return s * fma(x, splat(1) - s, splat(1));
}

// Exact at both ends.
TRAINBACK_INLINE Float lerp_of(Float a, Float b, Float weight) {
  const auto near_a = magnitude(weight) < splat(0.5F);
  return fma(select(near_a, weight, weight - splat(1)), b - a, select(near_a, a, b));
}

inline void formula(Formula which, FormulaInputs<Real> inputs, Real* y, int64_t n) {
  // x(i) is the value of input i.
  const auto each = [&](auto value) {
    for_each(n, [=](auto at) { at.store(y, value([&](int i) { return at.load(inputs[i]); })); });
  };
  using enum Formula;
  // clang-format off
  switch (which) {
    case kMultiply: return each([](auto x) { return x(0) * x(1); });
    case kDivide: return each([](auto x) { return x(0) / x(1); });
    case kFma: return each([](auto x) { return fma(x(0), x(1), x(2)); });
    case kAddProduct: return each([](auto x) { return fma(x(3) * x(1), x(2), x(0)); });
    case kAddQuotient: return each([](auto x) { return x(0) + x(3) * x(1) / x(2); });
    case kLerp: return each([](auto x) { return lerp_of(x(0), x(1), x(2)); });
    case kNormalize: return each([](auto x) { return fma(x(0) - x(1), x(2), x(3)); });
    case kNormalizeBackward:
      return each([](auto x) { return fma(x(0) - x(1), x(2), fma(x(3), x(4), x(5))); });
    case kSqrt: return each([](auto x) { return square_root(x(0)); });
    case kRsqrt: return each([](auto x) { return splat(1) / square_root(x(0)); });
    case kExp: return each([](auto x) { return exp_of(x(0)); });
    case kExpm1: return each([](auto x) { return expm1_of(x(0)); });
    case kLog: return each([](auto x) { return log_of(x(0)); });
    case kLog1p: return each([](auto x) { return log1p_of(x(0)); });
    case kErf: return each([](auto x) { return erf_of(x(0)); });
    case kTanh: return each([](auto x) { return tanh_of(x(0)); });
    case kTanhBackward: return each([](auto x) { return x(0) * fma(negate(x(1)), x(1), splat(1)); });
    case kSigmoid: return each([](auto x) { return logistic(x(0)); });
    case kSigmoidBackward: return each([](auto x) { return x(0) * (x(1) * (splat(1) - x(1))); });
    case kSilu: return each([](auto x) { return x(0) * sigmoid_of(x(0)); });
    case kSiluBackward: return each([](auto x) { return x(0) * silu_slope(x(1)); });
    case kGelu: return each([](auto x) { return x(0) * gaussian_share(x(0)); });
    case kGeluBackward: return each([](auto x) { return x(0) * gelu_slope(x(1)); });
    case kGeluTanh: return each([](auto x) { return x(0) * gelu_tanh_share(x(0)); });
    case kGeluTanhBackward: return each([](auto x) { return x(0) * gelu_tanh_slope(x(1)); });
  }
  // clang-format on
}
