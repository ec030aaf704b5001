#include "engine/kernels/double_math.h"

#include <array>
#include <cmath>
#include <numbers>

namespace trainback {
namespace {

// The highest power comes first.
template <size_t N>
double horner(const std::array<double, N>& coefficients, double x) {
  double sum = 0;
  for (const double coefficient : coefficients) sum = sum * x + coefficient;
  return sum;
}

}  // namespace

double integer_power(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= base;
    base *= base;
  }
  return result;
}

double log_of_normal(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --exponent;
  }
  // log m = 2 atanh((m - 1) / (m + 1)), by its series.
  const double s = (mantissa - 1) / (mantissa + 1);
  double sum = 0;
  for (int power = 21; power > 0; power -= 2) sum = sum * (s * s) + 1.0 / power;
  return exponent * std::numbers::ln2 + 2 * s * sum;
}

double cos_pi(double x) {
  // cos(pi x) = sin(pi (1/2 - x)), by its series.
  const double angle = std::numbers::pi * (0.5 - x);
  double sum = 1;
  for (int n = 22; n > 0; n -= 2) sum = 1 - sum * (angle * angle) / (n * (n + 1));
  return angle * sum;
}

// The rational approximations are Peter Acklam's.
double normal_quantile(double p) {
  constexpr double kTail = 0.02425;
  constexpr std::array kCentreAbove{-3.969683028665376e+01, 2.209460984245205e+02,
                                    -2.759285104469687e+02, 1.383577518672690e+02,
                                    -3.066479806614716e+01, 2.506628277459239e+00};
  constexpr std::array kCentreBelow{-5.447609879822406e+01, 1.615858368580409e+02,
                                    -1.556989798598866e+02, 6.680131188771972e+01,
                                    -1.328068155288572e+01, 1.0};
  constexpr std::array kTailAbove{-7.784894002430293e-03, -3.223964580411365e-01,
                                  -2.400758277161838e+00, -2.549732539343734e+00,
                                  4.374664141464968e+00,  2.938163982698783e+00};
  constexpr std::array kTailBelow{7.784695709041462e-03, 3.224671290700398e-01,
                                  2.445134137142996e+00, 3.754408661907416e+00, 1.0};
  const double nearer = p < 0.5 ? p : 1 - p;
  if (nearer >= kTail) {
    const double q = p - 0.5;
    return q * horner(kCentreAbove, q * q) / horner(kCentreBelow, q * q);
  }
  const double q = std::sqrt(-2 * log_of_normal(nearer));
  const double lower = horner(kTailAbove, q) / horner(kTailBelow, q);
  return p < 0.5 ? lower : -lower;
}

}  // namespace trainback
