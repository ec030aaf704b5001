// The elementary functions once more, on several vectors abreast. Each is a long chain of dependent
// operations, and a processor does not look far enough ahead to overlap one vector's with the next.

namespace abreast {

namespace single = trainback::HWY_NAMESPACE;

constexpr int64_t kParts = 4;

template <class V>
struct Several {
  V part[kParts];
};

using Float = Several<single::Float>;
using Word = Several<single::Word>;
using Mask = Several<single::Mask>;

// The body of a function whose result has this expression as its part i.
#define TRAINBACK_BY_PART(Result, expression)                                          \
  {                                                                                    \
    Result result{};                                                                   \
    TRAINBACK_UNROLL for (int64_t i = 0; i < kParts; ++i) result.part[i] = expression; \
    return result;                                                                     \
  }
#define TRAINBACK_OPERATOR(Result, Operand, sign)             \
  TRAINBACK_INLINE Result operator sign(Operand a, Operand b) \
      TRAINBACK_BY_PART(Result, a.part[i] sign b.part[i])

// clang-format off
TRAINBACK_OPERATOR(Float, Float, +)
TRAINBACK_OPERATOR(Float, Float, -)
TRAINBACK_OPERATOR(Float, Float, *)
TRAINBACK_OPERATOR(Float, Float, /)
TRAINBACK_OPERATOR(Mask, Float, <)
TRAINBACK_OPERATOR(Mask, Float, >)
TRAINBACK_OPERATOR(Mask, Float, <=)
TRAINBACK_OPERATOR(Mask, Float, ==)
TRAINBACK_OPERATOR(Word, Word, +)
TRAINBACK_OPERATOR(Word, Word, &)
TRAINBACK_OPERATOR(Word, Word, |)
TRAINBACK_OPERATOR(Word, Word, ^)

TRAINBACK_INLINE Float load(const float* array)
    TRAINBACK_BY_PART(Float, Whole{i * kLanes}.load(array))
TRAINBACK_INLINE Float splat(float x) TRAINBACK_BY_PART(Float, single::splat(x))
TRAINBACK_INLINE Word splat_word(uint32_t x) TRAINBACK_BY_PART(Word, single::splat_word(x))
TRAINBACK_INLINE Word to_bits(Float x) TRAINBACK_BY_PART(Word, single::to_bits(x.part[i]))
TRAINBACK_INLINE Float from_bits(Word x) TRAINBACK_BY_PART(Float, single::from_bits(x.part[i]))
TRAINBACK_INLINE Float fma(Float a, Float b, Float c)
    TRAINBACK_BY_PART(Float, single::fma(a.part[i], b.part[i], c.part[i]))
TRAINBACK_INLINE Float select(Mask condition, Float yes, Float no)
    TRAINBACK_BY_PART(Float, single::select(condition.part[i], yes.part[i], no.part[i]))
template <int Bits> TRAINBACK_INLINE Word shift_left(Word x)
    TRAINBACK_BY_PART(Word, single::shift_left<Bits>(x.part[i]))
template <int Bits> TRAINBACK_INLINE Word shift_right(Word x)
    TRAINBACK_BY_PART(Word, single::shift_right<Bits>(x.part[i]))

#undef TRAINBACK_OPERATOR
#undef TRAINBACK_BY_PART
#include "engine/kernels/functions-inl.h"
    // clang-format on

    TRAINBACK_INLINE void store(float* array, Float value) {
  TRAINBACK_UNROLL for (int64_t i = 0; i < kParts; ++i) Whole{i * kLanes}.store(array,
                                                                                value.part[i]);
}

// These leave the last few elements to the kernels on single vectors.
template <Function F>
void apply_as(const float* x, float* y, int64_t n) {
  for (; n >= kParts * kLanes; n -= kParts * kLanes, x += kParts * kLanes, y += kParts * kLanes)
    store(y, evaluate<F>(load(x)));
  single::apply_as<F>(x, y, n);
}

template <Function F>
void apply_backward_as(const float* x, const float* y, const float* dy, float* dx, int64_t n) {
  int64_t i = 0;
  for (; i + kParts * kLanes <= n; i += kParts * kLanes)
    store(dx + i, differentiate<F>(load(x + i), load(y + i), load(dy + i)));
  single::apply_backward_as<F>(x + i, y + i, dy + i, dx + i, n - i);
}

template <Function F>
void gate_as(const float* x, float* gates, float* y, int64_t n) {
  int64_t i = 0;
  for (; i + kParts * kLanes <= n; i += kParts * kLanes) {
    const Float gate = gate_of<F>(load(x + i));
    store(y + i, load(x + i) * gate);
    store(gates + i, gate);
  }
  single::gate_as<F>(x + i, gates + i, y + i, n - i);
}

template <Function F>
void gate_backward_as(const float* x, const float* gates, const float* dy, float* dx, int64_t n) {
  int64_t i = 0;
  for (; i + kParts * kLanes <= n; i += kParts * kLanes)
    store(dx + i, load(dy + i) * gated_slope<F>(load(x + i), load(gates + i)));
  single::gate_backward_as<F>(x + i, gates + i, dy + i, dx + i, n - i);
}

}  // namespace abreast
