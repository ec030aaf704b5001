// A number as the sum of two doubles, which holds about 104 bits. The algorithms are Dekker's and
// Knuth's, and suppose that nothing overflows.
#pragma once

#include <cmath>

namespace trainback::ops {

struct DoubleDouble {
  double high = 0;  // The number, rounded.
  double low = 0;

  constexpr DoubleDouble(double rounded = 0, double rest = 0) : high(rounded), low(rest) {}
  explicit constexpr operator double() const { return high; }

  static DoubleDouble sum(double a, double b) {
    const double rounded = a + b;
    const double of_b = rounded - a;
    return {rounded, (a - (rounded - of_b)) + (b - of_b)};
  }

  friend DoubleDouble operator-(DoubleDouble a) { return {-a.high, -a.low}; }
  friend DoubleDouble operator-(DoubleDouble a, DoubleDouble b) { return a + -b; }

  friend DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
    const DoubleDouble highs = sum(a.high, b.high);
    return sum(highs.high, highs.low + (a.low + b.low));
  }

  friend DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
    const double rounded = a.high * b.high;
    return sum(rounded, std::fma(a.high, b.high, -rounded) + (a.high * b.low + a.low * b.high));
  }

  friend DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
    const double first = a.high / b.high;
    return sum(first, (std::fma(-first, b.high, a.high) + (a.low - first * b.low)) / b.high);
  }

  friend DoubleDouble sqrt(DoubleDouble a) {
    const double first = std::sqrt(a.high);
    return first == 0 ? 0 : sum(first, (std::fma(-first, first, a.high) + a.low) / (2 * first));
  }

  friend DoubleDouble ldexp(DoubleDouble a, int exponent) {
    return {std::ldexp(a.high, exponent), std::ldexp(a.low, exponent)};
  }
};

}  // namespace trainback::ops
