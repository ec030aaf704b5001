// Kernels in which each output depends on the inputs at its own position. See functions-inl.h.

template <Function F>
TRAINBACK_KERNEL void apply_as(const float* x, float* y, int64_t n) {
  for_each(n, [&](auto at) { at.store(y, evaluate<F>(at.load(x))); });
}

template <Function F>
TRAINBACK_KERNEL void apply_backward_as(const float* x, const float* y, const float* dy, float* dx,
                                        int64_t n) {
  for_each(n,
           [&](auto at) { at.store(dx, differentiate<F>(at.load(x), at.load(y), at.load(dy))); });
}

template <Function F>
TRAINBACK_KERNEL void gate_as(const float* x, float* gates, float* y, int64_t n) {
  for_each(n, [&](auto at) {
    const Float gate = gate_of<F>(at.load(x));
    at.store(y, at.load(x) * gate);
    at.store(gates, gate);
  });
}

template <Function F>
TRAINBACK_KERNEL void gate_backward_as(const float* x, const float* gates, const float* dy,
                                       float* dx, int64_t n) {
  for_each(
      n, [&](auto at) { at.store(dx, at.load(dy) * gated_slope<F>(at.load(x), at.load(gates))); });
}

TRAINBACK_KERNEL void add(const float* a, const float* b, float* y, int64_t n) {
  for_each(n, [&](auto at) { at.store(y, at.load(a) + at.load(b)); });
}

TRAINBACK_KERNEL void divide(const float* x, float divisor, float* y, int64_t n) {
  for_each(n, [&](auto at) { at.store(y, at.load(x) / splat(divisor)); });
}

TRAINBACK_KERNEL void divide_bytes(const uint8_t* x, float divisor, float* y, int64_t n) {
  for_each(n, [&](auto at) { at.store(y, at.load_bytes(x) / splat(divisor)); });
}

TRAINBACK_KERNEL void dropout(const float* x, const uint32_t* words, uint32_t threshold,
                              float scale, float* y, int64_t n) {
  for_each(n, [&](auto at) {
    at.store(y, select(below(at.load(words), threshold), splat(0), at.load(x) * splat(scale)));
  });
}

TRAINBACK_KERNEL void binary_cross_entropy(const float* x, const float* target, float count,
                                           float* loss, float* dx, int64_t n) {
  for_each(n, [&](auto at) {
    const Float logit = at.load(x);
    const Float wanted = at.load(target);
    // log(1 + e), with what the addition rounded away put back.
    const Float e = decay_of(negate(magnitude(logit)));
    const Float sum = splat(1) + e;
    const Float softplus = log_of(sum) + (e - (sum - splat(1))) / sum;
    at.store(loss, fma(negate(logit), wanted, evaluate<Function::kRelu>(logit)) + softplus);
    at.store(dx, (sigmoid_of(logit) - wanted) / splat(count));
  });
}

TRAINBACK_KERNEL void squared_error(const float* x, const float* target, float count, float* loss,
                                    float* dx, int64_t n) {
  for_each(n, [&](auto at) {
    const Float error = at.load(x) - at.load(target);
    at.store(loss, error * error);
    at.store(dx, (error + error) / splat(count));
  });
}
