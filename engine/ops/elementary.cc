// Where C fixes the result, as for zeros, infinities, NaN and inputs outside a function's domain,
// these call the C library.
#include "engine/ops/elementary.h"

#include <algorithm>

#include "engine/kernels/double_math.h"
#include "engine/ops/series.h"

namespace trainback::ops {
namespace {

bool is_ordinary(double x) { return std::isfinite(x) && x != 0; }
bool is_positive(double x) { return x > 0 && std::isfinite(x); }
bool is_whole(double x) { return x == std::floor(x); }

// Here sin, tanh, log1p and their like round to x.
bool is_tiny(double x) { return std::abs(x) < 0x1p-60; }

// Beyond this, 1 is lost beside x squared.
constexpr double kLargeInput = 0x1p40;

template <class T>
struct Functions {
  using S = Series<T>;
  static constexpr T kHalfPi = S::kHalfPi;

  static double signed_as(double x, T size) { return std::copysign(double(size), x); }

  static double exp(double x) { return is_ordinary(x) ? double(S::exp(x)) : std::exp(x); }
  static double exp2(double x) { return pow(2, x); }
  static double expm1(double x) { return is_ordinary(x) ? double(S::expm1(x)) : std::expm1(x); }
  static double log(double x) { return is_positive(x) ? double(S::log(x)) : std::log(x); }
  static double log2(double x) {
    return is_positive(x) ? double(S::log(x) / S::kLn2) : std::log(x);
  }

  static double log10(double x) {
    return is_positive(x) ? double(S::log(x) / S::log(10)) : std::log(x);
  }

  static double log1p(double x) {
    if (is_tiny(x)) return x;
    return is_positive(1 + x) ? double(S::log1p(x)) : std::log1p(x);
  }

  static double pow(double x, double y) {
    if (!is_ordinary(x) || !is_ordinary(y) || std::abs(x) == 1 || (x < 0 && !is_whole(y))) {
      return std::pow(x, y);
    }
    if (y == 2) return x * x;
    const double sign = x < 0 && !is_whole(y / 2) ? -1 : 1;
    return signed_as(sign, S::exp(std::clamp(y, -0x1p70, 0x1p70) * S::log(std::abs(x))));
  }

  static double cbrt(double x) {
    return is_ordinary(x) ? signed_as(x, S::exp(S::log(std::abs(x)) / 3)) : x;
  }

  static double hypot(double x, double y) {
    if (!is_ordinary(x) || !is_ordinary(y)) return std::hypot(x, y);
    const int exponent = std::max(std::ilogb(x), std::ilogb(y));
    const T a = std::ldexp(x, -exponent);
    const T b = std::ldexp(y, -exponent);
    return double(S::scaled(S::root(a * a + b * b), exponent));
  }

  static double sin(double x) { return is_ordinary(x) ? double(S::sin(x)) : std::sin(x); }
  static double cos(double x) { return is_ordinary(x) ? double(S::sin(x, 1)) : std::cos(x); }

  static double tan(double x) {
    return is_ordinary(x) ? double(S::sin(x) / S::sin(x, 1)) : std::tan(x);
  }

  static double atan2(double y, double x) {
    if (!is_ordinary(x) || !is_ordinary(y)) return std::atan2(y, x);
    const T angle = S::angle(std::abs(y), std::abs(x));
    return signed_as(y, x < 0 ? 2 * kHalfPi - angle : angle);
  }

  static double atan(double x) { return atan2(x, 1); }
  static T other_side(T x) { return S::root((1 - x) * (1 + x)); }

  static double asin(double x) {
    return std::abs(x) < 1 ? signed_as(x, S::angle(std::abs(x), other_side(x))) : std::asin(x);
  }

  static double acos(double x) {
    if (!(std::abs(x) < 1)) return std::acos(x);
    const T angle = S::angle(other_side(x), std::abs(x));
    return double(x < 0 ? 2 * kHalfPi - angle : angle);
  }

  static double sinh(double x) {
    if (!(std::abs(x) < 40)) return std::copysign(cosh(x), x);
    const T e = S::expm1(std::abs(x));
    return signed_as(x, (e + e / (e + 1)) / 2);
  }

  static double cosh(double x) {
    if (!is_ordinary(x)) return std::cosh(x);
    if (std::abs(x) >= 40) return double(S::exp(std::abs(x) - S::kLn2));
    const T e = S::exp(x);
    return double((e + 1 / e) / 2);
  }

  static double tanh(double x) {
    if (std::isnan(x)) return x;
    const T e = S::expm1(2 * std::min(std::abs(x), 30.0));
    return signed_as(x, e / (e + 2));
  }

  static double asinh(double x) {
    if (is_tiny(x) || !std::isfinite(x)) return x;
    const T a = std::abs(x);
    if (std::abs(x) > kLargeInput) return signed_as(x, S::log(a) + S::kLn2);
    return signed_as(x, S::log1p(a + a * a / (1 + S::root(1 + a * a))));
  }

  static double acosh(double x) {
    if (!is_positive(x - 1)) return std::acosh(x);
    if (x > kLargeInput) return asinh(x);
    const T above = T(x) - 1;
    return double(S::log1p(above + S::root(above * (above + 2))));
  }

  static double atanh(double x) {
    if (is_tiny(x)) return x;
    if (!(std::abs(x) < 1)) return std::atanh(x);
    const T a = std::abs(x);
    return signed_as(x, S::log1p(2 * a / (1 - a)) / 2);
  }

  static double erf(double x) {
    return is_ordinary(x) ? signed_as(x, S::erf(std::abs(x))) : std::erf(x);
  }

  static double erfc(double x) {
    if (!is_ordinary(x)) return std::erfc(x);
    return double(x < 0 ? 1 + S::erf(-x) : S::erfc(x));
  }

  // The first guess is good to 30 bits, and each of Newton's steps doubles that.
  static double erfinv(double y) {
    const double size = std::abs(y);
    if (!(size < 1)) return size == 1 ? y * HUGE_VAL : NAN;
    T x = size < 1e-5 ? size / 2 / std::numbers::inv_sqrtpi
                      : -normal_quantile((1 - size) / 2) / std::numbers::sqrt2;
    for (int step = 0; step < (S::kIsDouble ? 0 : 2); ++step) {
      const T excess = size < 0.5 ? S::erf(x) - size : (1 - size) - S::erfc(x);
      x = x - excess / (2 * S::gaussian(x));
    }
    return signed_as(y, x);
  }

  // pi times the distance from the nearest whole number, for the reflection formulas.
  static T off_whole(double x) { return 2 * kHalfPi * (x - std::round(x)); }

  static double lgamma(double x) {
    if (!std::isfinite(x)) return std::abs(x);
    if (x == 1 || x == 2) return 0;
    if (x > 0x1p1000) return x * (log(x) - 1);
    if (x > 0) return double(S::lgamma(x));
    if (is_whole(x)) return HUGE_VAL;
    const T sine = S::sin_near_zero(off_whole(x));
    return double(S::log(2 * kHalfPi) - S::log(double(sine) < 0 ? -sine : sine) -
                  S::lgamma(1 - T(x)));
  }

  static double digamma(double x) {
    if (is_tiny(x)) return -1 / x;
    if (is_positive(x)) return double(S::digamma(x));
    if (is_whole(x) || std::isnan(x)) return x > 0 ? x : NAN;
    const T cotangent = S::cos_near_zero(off_whole(x)) / S::sin_near_zero(off_whole(x));
    return double(S::digamma(1 - T(x)) - 2 * kHalfPi * cotangent);
  }
};

template <double (*Function)(double)>
double of_first(double x, double /*ignored*/) {
  return Function(x);
}

#define UNARY(f)                                                                          \
  Elementary {                                                                            \
#f, 1, of_first < Functions < double> ::f>, of_first < Functions < DoubleDouble> ::f> \
  }
#define BINARY(f) \
  Elementary { #f, 2, Functions < double> ::f, Functions < DoubleDouble> ::f }

constexpr std::array kElementary{
    UNARY(exp),   UNARY(exp2),   UNARY(expm1),  UNARY(log),    UNARY(log2),   UNARY(log10),
    UNARY(log1p), BINARY(pow),   UNARY(cbrt),   BINARY(hypot), UNARY(sin),    UNARY(cos),
    UNARY(tan),   UNARY(asin),   UNARY(acos),   UNARY(atan),   BINARY(atan2), UNARY(sinh),
    UNARY(cosh),  UNARY(tanh),   UNARY(asinh),  UNARY(acosh),  UNARY(atanh),  UNARY(erf),
    UNARY(erfc),  UNARY(erfinv), UNARY(lgamma), UNARY(digamma)};

#undef UNARY
#undef BINARY

}  // namespace

std::span<const Elementary> elementary_functions() { return kElementary; }

const Elementary* find_elementary(std::string_view name) {
  const auto* found = std::ranges::find(kElementary, name, &Elementary::name);
  return found != kElementary.end() ? found : nullptr;
}

}  // namespace trainback::ops
