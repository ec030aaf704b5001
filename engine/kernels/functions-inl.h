// The elementary functions and activations, from add, multiply, fma, divide and bit operations.
//
// Like the other -inl.h files that reference.cc, simd.cc and cuda/lanes.h all include, this is
// written once against the `Float`, `Word` and helpers that its includer defines: as one number, as
// a vector, or as one thread's number on a GPU.
// The polynomials are minimax fits, lowest power first.

constexpr float kInfinity = __builtin_inff();
constexpr float kLn2High = 0.693359375F;  // So short that its product with an exponent is exact.
constexpr float kLn2Low = -2.12194440e-4F;
constexpr float kRounder = 12582912.0F;  // Adding 1.5 * 2^23 rounds to a whole number.
constexpr uint32_t kSignBit = 0x80000000U;

template <class... Rest>
TRAINBACK_INLINE Float polynomial(Float x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return fma(polynomial(x, rest...), x, splat(constant));
  }
}

TRAINBACK_INLINE Float negate(Float x) { return from_bits(to_bits(x) ^ splat_word(kSignBit)); }
TRAINBACK_INLINE Float magnitude(Float x) { return from_bits(to_bits(x) & splat_word(~kSignBit)); }

// For a `positive` without its sign bit.
TRAINBACK_INLINE Float with_sign_of(Float x, Float positive) {
  return from_bits(to_bits(positive) | (to_bits(x) & splat_word(kSignBit)));
}

// These pass a NaN in x on, which the hardware's own do not all do.
TRAINBACK_INLINE Float at_most(Float x, float high) {
  return select(x > splat(high), splat(high), x);
}
TRAINBACK_INLINE Float at_least(Float x, float low) {
  return select(x < splat(low), splat(low), x);
}

// 2^n, for `rounded` = n + kRounder.
TRAINBACK_INLINE Float power_of_two(Float rounded) {
  return from_bits(shift_left<23>(to_bits(rounded) + splat_word(127)));
}

// exp(x - n log 2), for `rounded` = n + kRounder.
TRAINBACK_INLINE Float exp_remainder(Float x, Float rounded) {
  const Float n = rounded - splat(kRounder);
  const Float r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
  const Float tail =
      polynomial(r, 0.49999994F, 0.166665211F, 0.0416682661F, 0.0083686756F, 0.00138207432F);
  return fma(r * r, tail, r) + splat(1);
}

TRAINBACK_INLINE Float nearest_power(Float x) {
  return fma(x, splat(1.44269502F), splat(kRounder));
}

TRAINBACK_INLINE Float exp_of(Float x) {
  x = at_least(at_most(x, 89), -104);
  const Float rounded = nearest_power(x);
  // Scaled in two halves, since 2^n itself may overflow or be subnormal.
  const Float n = rounded - splat(kRounder);
  const Float half = fma(n, splat(0.5F), splat(kRounder));
  const Float rest = (n - (half - splat(kRounder))) + splat(kRounder);
  return exp_remainder(x, rounded) * power_of_two(half) * power_of_two(rest);
}

// exp(x) for x <= 0, but zero below -64, so that no subnormal comes of it or of its products.
TRAINBACK_INLINE Float decay_of(Float x) {
  const Float bounded = at_least(x, -64);
  const Float rounded = nearest_power(bounded);
  return select(x < splat(-64), splat(0), exp_remainder(bounded, rounded) * power_of_two(rounded));
}

TRAINBACK_INLINE Float log_of(Float x) {
  constexpr uint32_t kRootHalf = 0x3F3504F3;
  constexpr uint32_t kOne = 0x3F800000;
  constexpr uint32_t kTwoTo23 = 0x4B000000;
  // x = 2^e (1 + f), with 1 + f between the roots of 1/2 and of 2.
  const auto tiny = x < splat(0x1p-126F);
  const Word shifted = to_bits(select(tiny, x * splat(0x1p23F), x)) + splat_word(kOne - kRootHalf);
  const Float e = from_bits(shift_right<23>(shifted) | splat_word(kTwoTo23)) -
                  select(tiny, splat(0x1p23F + 150), splat(0x1p23F + 127));
  const Float f = from_bits((shifted & splat_word(0x7FFFFF)) + splat_word(kRootHalf)) - splat(1);
  // log(1 + f) = 2 atanh(s), arranged so that f enters exactly.
  const Float s = f / (f + splat(2));
  const Float z = s * s;
  const Float series = z * polynomial(z, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const Float half_square = splat(0.5F) * f * f;
  const Float small = fma(s, half_square + series, e * splat(kLn2Low)) - half_square;
  const Float regular = fma(e, splat(kLn2High), small + f);
  const Float not_positive = select(x == splat(0), splat(-kInfinity), splat(__builtin_nanf("")));
  return select(x > splat(0), select(x == splat(kInfinity), x, regular), not_positive);
}

TRAINBACK_INLINE Float tanh_of(Float x) {
  const Float a = magnitude(x);
  const Float z = a * a;
  const Float series =
      polynomial(z, -0.333332807F, 0.133314088F, -0.0537369177F, 0.0206298362F, -0.00569446804F);
  const Float far = splat(1) - splat(2) / (exp_of(a + a) + splat(1));
  return with_sign_of(x, select(a < splat(0.625F), fma(a, z * series, a), far));
}

TRAINBACK_INLINE Float erf_of(Float x) {
  const Float a = at_most(magnitude(x), 4);
  const Float series = polynomial(a * a, 0.128379166F, -0.37612626F, 0.112835787F, -0.0268533472F,
                                  0.0051871622F, -0.00079978531F, 7.80690316e-05F);
  const Float log_of_rest =
      polynomial(a - splat(1), -1.84960556F, -2.63896322F, -0.843161881F, -0.0413271599F,
                 0.00960949808F, -0.00163851352F, 0.000146429244F, -1.77178458e-06F);
  const Float rounded = nearest_power(log_of_rest);
  const Float far = splat(1) - exp_remainder(log_of_rest, rounded) * power_of_two(rounded);
  return with_sign_of(x, select(a < splat(1), fma(a, series, a), far));
}

TRAINBACK_INLINE Float sigmoid_of(Float x) {
  const Float e = decay_of(negate(magnitude(x)));
  return select(x < splat(0), e, splat(1)) / (splat(1) + e);
}

TRAINBACK_INLINE Float normal_share_below(Float x) {
  return fma(erf_of(x * splat(0.707106769F)), splat(0.5F), splat(0.5F));
}

// GELU and SiLU are x times this.
template <Function F>
TRAINBACK_INLINE Float gate_of(Float x) {
  return F == Function::kGelu ? normal_share_below(x) : sigmoid_of(x);
}

template <Function F>
TRAINBACK_INLINE Float gated_slope(Float x, Float gate) {
  if constexpr (F == Function::kGelu)
    return fma(x, decay_of(x * x * splat(-0.5F)) * splat(0.398942292F), gate);
  return gate * fma(x, splat(1) - gate, splat(1));
}

template <Function F>
TRAINBACK_INLINE Float evaluate(Float x) {
  if constexpr (F == Function::kRelu) return select(x <= splat(0), splat(0), x);
  if constexpr (F == Function::kGelu || F == Function::kSilu) return x * gate_of<F>(x);
  if constexpr (F == Function::kTanh) return tanh_of(x);
  if constexpr (F == Function::kSigmoid) return sigmoid_of(x);
  if constexpr (F == Function::kExp) return exp_of(x);
  if constexpr (F == Function::kLog) return log_of(x);
  if constexpr (F == Function::kErf) return erf_of(x);
}

// The gradient at x of an activation that gave y.
template <Function F>
TRAINBACK_INLINE Float differentiate(Float x, Float y, Float dy) {
  if constexpr (F == Function::kRelu) return select(x <= splat(0), splat(0), dy);
  if constexpr (F == Function::kTanh) return dy * fma(negate(y), y, splat(1));
  if constexpr (F == Function::kSigmoid) return dy * (y * (splat(1) - y));
  if constexpr (F == Function::kGelu || F == Function::kSilu)
    return dy * gated_slope<F>(x, gate_of<F>(x));
}
