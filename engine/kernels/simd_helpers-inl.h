// What the shared kernels are written against, on Highway vectors. reference.cc says what each
// means.

namespace hn = hwy::HWY_NAMESPACE;

static_assert(HWY_NATIVE_FMA, "an unfused MulAdd would give other bits");

using Floats = hn::ScalableTag<float>;
using Words = hn::ScalableTag<uint32_t>;
using Float = hn::Vec<Floats>;
using Word = hn::Vec<Words>;
using Mask = hn::Mask<Floats>;

constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));

TRAINBACK_INLINE Float splat(float x) { return hn::Set(Floats(), x); }
TRAINBACK_INLINE Word splat_word(uint32_t x) { return hn::Set(Words(), x); }
TRAINBACK_INLINE Float fma(Float a, Float b, Float c) { return hn::MulAdd(a, b, c); }
TRAINBACK_INLINE Float square_root(Float x) { return hn::Sqrt(x); }
TRAINBACK_INLINE Mask either(Mask a, Mask b) { return hn::Or(a, b); }
TRAINBACK_INLINE Mask is_nan(Float x) { return hn::IsNaN(x); }
TRAINBACK_INLINE Word to_bits(Float x) { return hn::BitCast(Words(), x); }
TRAINBACK_INLINE Float from_bits(Word x) { return hn::BitCast(Floats(), x); }

template <class M, class V>
TRAINBACK_INLINE V select(M condition, V yes, V no) {
  return hn::IfThenElse(condition, yes, no);
}

TRAINBACK_INLINE Mask below(Word x, uint32_t threshold) {
  return hn::RebindMask(Floats(), x < splat_word(threshold));
}

template <int Bits>
TRAINBACK_INLINE Word shift_left(Word x) {
  return hn::ShiftLeft<Bits>(x);
}

template <int Bits>
TRAINBACK_INLINE Word shift_right(Word x) {
  return hn::ShiftRight<Bits>(x);
}

// A whole vector at position i.
struct Whole {
  int64_t i;

  template <class T>
  TRAINBACK_INLINE auto load(const T* array) const {
    return hn::LoadU(hn::ScalableTag<T>(), array + i);
  }
  TRAINBACK_INLINE Float load_bytes(const uint8_t* array) const {
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), array + i);
    return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
  }
  TRAINBACK_INLINE void store(float* array, Float value) const {
    hn::StoreU(value, Floats(), array + i);
  }
};

// The last `count` elements, which are fewer than a vector. The other lanes load as zero.
struct Tail {
  int64_t i;
  int64_t count;

  template <class T>
  TRAINBACK_INLINE std::array<T, kLanes> padded(const T* array) const {
    std::array<T, kLanes> lanes{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < count) lanes[lane] = array[i + lane];
    }
    return lanes;
  }
  template <class T>
  TRAINBACK_INLINE auto load(const T* array) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    return Whole{0}.load(padded(array).data());
#else
    const hn::ScalableTag<T> tag;
    return hn::MaskedLoad(hn::FirstN(tag, count), tag, array + i);
#endif
  }
  TRAINBACK_INLINE Float load_bytes(const uint8_t* array) const {
    return Whole{0}.load_bytes(padded(array).data());
  }
  TRAINBACK_INLINE void store(float* array, Float value) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    std::array<float, kLanes> lanes{};
    Whole{0}.store(lanes.data(), value);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < count) array[i + lane] = lanes[lane];
    }
#else
    hn::BlendedStore(value, hn::FirstN(Floats(), count), Floats(), array + i);
#endif
  }
};

template <class Body>
TRAINBACK_INLINE void for_each(int64_t n, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) body(Whole{i});
  if (i < n) body(Tail{i, n - i});
}

template <class Tag, class Join>
TRAINBACK_INLINE float join_lanes(Tag /*tag*/, hn::Vec<Tag> lanes, const Join& join) {
  if constexpr (hn::MaxLanes(Tag()) == 1) {
    return hn::GetLane(lanes);
  } else {
    const hn::Half<Tag> half;
    return join_lanes(half, join(hn::LowerHalf(half, lanes), hn::UpperHalf(half, lanes)), join);
  }
}

// The kSumLanes running values are spread over as many vectors as that takes.
template <class Step, class Join>
TRAINBACK_INLINE float fold(int64_t n, float start, const Step& step, const Join& join) {
  constexpr int kVectors = kSumLanes / kLanes;
  Float running[kVectors];
  TRAINBACK_UNROLL for (int v = 0; v < kVectors; ++v) running[v] = splat(start);
  int64_t i = 0;
  for (; i + kSumLanes <= n; i += kSumLanes) {
    TRAINBACK_UNROLL for (int64_t v = 0; v < kVectors; ++v) running[v] =
        step(running[v], Whole{i + v * kLanes});
  }
  TRAINBACK_UNROLL for (int v = 0; v < kVectors; ++v, i += kLanes) {
    if (i + kLanes <= n) {
      running[v] = step(running[v], Whole{i});
    } else if (i < n) {
      running[v] =
          select(hn::FirstN(Floats(), n - i), step(running[v], Tail{i, n - i}), running[v]);
    }
  }
  TRAINBACK_UNROLL for (int half = kVectors / 2; half > 0; half /= 2) {
    TRAINBACK_UNROLL for (int v = 0; v < half; ++v) running[v] =
        join(running[v], running[v + half]);
  }
  return join_lanes(Floats(), running[0], join);
}
