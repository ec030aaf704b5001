// The series that the elementary functions are made of. T is double or DoubleDouble, and each
// series ends when its terms no longer matter to the float32 or the float64 that the result will
// become.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

#include "engine/ops/double_double.h"

namespace trainback::ops {

template <class T>
struct Series {
  static constexpr bool kIsDouble = std::is_same_v<T, double>;
  static constexpr double kNegligible = kIsDouble ? 0x1p-42 : 0x1p-76;
  static constexpr T kLn2 = T(DoubleDouble(0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56));
  static constexpr T kHalfPi = T(DoubleDouble(0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54));

  static double size_of(T x) { return std::abs(double(x)); }
  static T root(T x) {
    using std::sqrt;
    return sqrt(x);
  }
  static T scaled(T x, int exponent) {
    using std::ldexp;
    return ldexp(x, exponent);
  }

  // Term n is term n - 1 times ratio(n).
  template <class Ratio>
  static T sum(T first, const Ratio& ratio) {
    T total = first;
    T term = first;
    for (double n = 1; size_of(term) > kNegligible * size_of(total); ++n) {
      term = term * ratio(n);
      total = total + term;
    }
    return total;
  }

  static T exp(T x) {
    if (size_of(x) > 750) return double(x) > 0 ? HUGE_VAL : 0;
    const double n = std::round(double(x) / std::numbers::ln2);
    return scaled(1 + expm1_near_zero(x - n * kLn2), static_cast<int>(n));
  }

  static T expm1(T x) {
    if (size_of(x) < 0.35) return expm1_near_zero(x);
    return double(x) > 80 ? exp(x) : exp(x) - 1;
  }

  static T log(T x) {
    int exponent = 0;
    if (std::frexp(double(x), &exponent) < std::numbers::sqrt2 / 2) --exponent;
    const T mantissa = scaled(x, -exponent);
    return exponent * kLn2 + 2 * inverse_tangent((mantissa - 1) / (mantissa + 1), 1);
  }

  static T log1p(T x) {
    return size_of(x) < 0.3 ? 2 * inverse_tangent(x / (2 + x), 1) : log(1 + x);
  }

  // The sine of x plus that many quarter turns.
  static T sin(double x, unsigned quarters = 0) {
    T angle = std::abs(x);
    const unsigned own = std::abs(x) > std::numbers::pi / 4 ? reduce(std::abs(x), angle) : 0;
    quarters += x < 0 ? -own : own;
    const T value =
        quarters % 2 == 0 ? sin_near_zero(x < 0 ? -angle : angle) : cos_near_zero(angle);
    return quarters % 4 < 2 ? value : -value;
  }

  static T sin_near_zero(T x) {
    const T square = x * x;
    return sum(x, [&](double n) { return square / (-2 * n * (2 * n + 1)); });
  }

  static T cos_near_zero(T x) {
    const T square = x * x;
    return sum(1, [&](double n) { return square / (-2 * n * (2 * n - 1)); });
  }

  // The angle of the point (x, y), neither of which is negative.
  static T angle(T y, T x) {
    if (double(y) > double(x)) return kHalfPi - angle(x, y);
    T tangent = y / x;
    if (double(tangent) < 0.2) return inverse_tangent(tangent, -1);
    for (int halving = 0; halving < 2; ++halving)
      tangent = tangent / (1 + root(1 + tangent * tangent));
    return 4 * inverse_tangent(tangent, -1);
  }

  // These two are for x of 0 or more.
  static T erf(T x) {
    if (double(x) >= 2) return 1 - erfc(x);
    const T twice_square = 2 * x * x;
    return 2 * gaussian(x) * sum(x, [&](double n) { return twice_square / (2 * n + 1); });
  }

  static T erfc(T x) {
    if (double(x) < 2) return 1 - erf(x);
    if (double(x) > 28) return 0;
    T fraction = x;  // Laplace's continued fraction.
    for (int n = kIsDouble ? 40 : 120; n > 0; --n) fraction = x + n / 2.0 / fraction;
    return gaussian(x) / fraction;
  }

  static T gaussian(T x) { return exp(-(x * x)) / root(2 * kHalfPi); }

  // These two are for positive x. They move it up to where Stirling's series converges quickly.
  static T lgamma(T x) {
    T product = 1;
    for (; double(x) < kStirlingStart; x = x + 1) product = product * x;
    const T tail = x * stirling(x, [](double n) { return 2 * n * (2 * n - 1); });
    return (x - 0.5) * log(x) - x + log(4 * kHalfPi) / 2 + tail - log(product);
  }

  static T digamma(T x) {
    T steps = 0;
    for (; double(x) < kStirlingStart; x = x + 1) steps = steps + 1 / x;
    return log(x) - 0.5 / x - stirling(x, [](double n) { return 2 * n; }) - steps;
  }

 private:
  static constexpr double kStirlingStart = 20;

  static T expm1_near_zero(T x) {
    return sum(x, [&](double n) { return x / (n + 1); });
  }

  // atanh for a sign of 1, and atan for -1.
  static T inverse_tangent(T x, double sign) {
    const T square = sign * x * x;
    return sum(x, [&](double n) { return square * (2 * n - 1) / (2 * n + 1); });
  }

  // The sum of B(2 n) / (divisor(n) x^(2 n)), with Bernoulli's numbers.
  template <class Divisor>
  static T stirling(T x, const Divisor& divisor) {
    constexpr std::array<std::array<double, 2>, 8> kBernoulli{
        {{1, 6}, {-1, 30}, {1, 42}, {-1, 30}, {5, 66}, {-691, 2730}, {7, 6}, {-3617, 510}}};
    const T inverse_square = 1 / x / x;
    T total = 0;
    for (int n = kBernoulli.size(); n > 0; --n) {
      const auto [above, below] = kBernoulli[n - 1];
      total = (total + T(above) / (below * divisor(n))) * inverse_square;
    }
    return total;
  }

  // Gives the nearest number of quarter turns, modulo 4, and leaves the rest. This is Payne and
  // Hanek's method: of the bits of 2 / pi, only 192 matter to the product with x.
  static unsigned reduce(double x, T& rest) {
    // The whole part is the first word.
    static constexpr std::array<uint64_t, 20> kTwoOverPi{0,
                                                         0xA2F9836E4E441529,
                                                         0xFC2757D1F534DDC0,
                                                         0xDB6295993C439041,
                                                         0xFE5163ABDEBBC561,
                                                         0xB7246E3A424DD2E0,
                                                         0x06492EEA09D1921C,
                                                         0xFE1DEB1CB129A73E,
                                                         0xE88235F52EBB4484,
                                                         0xE99C7026B45F7E41,
                                                         0x3991D639835339F4,
                                                         0x9C845F8BBDF9283B,
                                                         0x1FF897FFDE05980F,
                                                         0xEF2F118B5A0A6D1F,
                                                         0x6D367ECF27CB09B7,
                                                         0x4F463F669E5FEA2D,
                                                         0x7527BAC7EBE5F17B,
                                                         0x3D0739F78A5292EA,
                                                         0x6BFB5FB11F8D5D08,
                                                         0x56033046FC7B6BAB};
    int exponent = 0;
    const auto mantissa = static_cast<uint64_t>(std::ldexp(std::frexp(x, &exponent), 53));
    const auto word = [first = exponent + 9](int number) {
      const int at = first / 64 + number;
      const __uint128_t pair = __uint128_t{kTwoOverPi[at]} << 64 | kTwoOverPi[at + 1];
      return __uint128_t{static_cast<uint64_t>(pair >> (64 - first % 64))};
    };
    // In units of 2^-126 quarter turns.
    const __uint128_t turns =
        (word(0) * mantissa << 64) + word(1) * mantissa + (word(2) * mantissa >> 64);
    const auto fraction = static_cast<__int128_t>(turns << 2) >> 2;
    const auto high = static_cast<double>(fraction);
    const auto low = static_cast<double>(fraction - static_cast<__int128_t>(high));
    rest = scaled(T(high) + low, -126) * kHalfPi;
    return static_cast<unsigned>((turns - fraction) >> 126);
  }
};

}  // namespace trainback::ops
