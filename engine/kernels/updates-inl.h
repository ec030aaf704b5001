// The optimizers' updates, each in one pass over memory. See functions-inl.h.

// A moment that only decays would go subnormal, where many processors are a hundred times slower.
constexpr float kSmallestMoment = 0x1p-100F;
constexpr float kSmallestSquare = 0x1p-120F;

TRAINBACK_INLINE Float zero_below(Float x, float smallest) {
  return select(magnitude(x) < splat(smallest), splat(0), x);
}

// Stays zero while every x is finite, and is NaN from then on.
TRAINBACK_INLINE Float watch(Float running, Float x) { return fma(x, splat(0), running); }

TRAINBACK_INLINE Float effective_gradient(const Update& update, Float gradient, Float weight) {
  return fma(weight, splat(update.decay), gradient * splat(update.gradient_scale));
}

TRAINBACK_KERNEL bool sgd(const Update& settings, const float* gradient, float* weight,
                          float* velocity, int64_t n) {
  const Update update = settings;  // A copy that no store can alias stays in registers.
  return 0 == sum_over(n, [&](Float running, auto at) {
           const Float old = at.load(weight);
           Float direction = effective_gradient(update, at.load(gradient), old);
           if (velocity != nullptr) {
             const Float moved = zero_below(
                 fma(at.load(velocity), splat(update.momentum), direction), kSmallestMoment);
             at.store(velocity, moved);
             direction = update.nesterov ? fma(moved, splat(update.momentum), direction) : moved;
           }
           const Float updated = fma(direction, splat(-update.rate), old);
           at.store(weight, updated);
           return watch(running, updated);
         });
}

TRAINBACK_KERNEL bool adam(const Update& settings, const float* gradient, float* weight, float* m,
                           float* v, int64_t n) {
  const Update update = settings;
  return 0 == sum_over(n, [&](Float running, auto at) {
           const Float old = at.load(weight);
           const Float g = effective_gradient(update, at.load(gradient), old);
           const Float old_first = at.load(m);
           const Float first =
               zero_below(fma(g - old_first, splat(update.new_share1), old_first), kSmallestMoment);
           const Float second =
               zero_below(fma(g * splat(update.new_share2), g, at.load(v) * splat(update.beta2)),
                          kSmallestSquare);
           const Float spread =
               fma(square_root(second), splat(update.correction2), splat(update.epsilon));
           const Float updated = fma(first / spread, splat(-update.rate), old * splat(update.keep));
           at.store(m, first);
           at.store(v, second);
           at.store(weight, updated);
           return watch(watch(running, updated), second);
         });
}

TRAINBACK_KERNEL void blend(const float* x, float share, float* average, int64_t n) {
  for_each(n, [&](auto at) {
    const Float old = at.load(average);
    at.store(average, fma(at.load(x) - old, splat(share), old));
  });
}
