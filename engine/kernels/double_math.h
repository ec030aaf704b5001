// The few double-precision functions that initializers and schedules need, from add, multiply,
// divide and sqrt alone: the C library's give other bits on other processors.
#pragma once

#include <cstdint>

namespace trainback {

double integer_power(double base, int64_t exponent);  // For an exponent of 0 or more.
double log_of_normal(double x);                       // For positive x that is not subnormal.
double cos_pi(double x);                              // cos(pi x), for x from 0 to 1.

// The inverse of the standard normal distribution function, to a relative 1.2e-9, for p in (0, 1).
double normal_quantile(double p);

}  // namespace trainback
