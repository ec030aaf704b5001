// The pointwise operators that have vector kernels. formulas-inl.h defines each.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace trainback {

enum class Formula : uint8_t {
  kMultiply,
  kDivide,
  kFma,
  kAddProduct,
  kAddQuotient,
  kLerp,
  kNormalize,
  kNormalizeBackward,
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kErf,
  kTanh,
  kTanhBackward,
  kSigmoid,
  kSigmoidBackward,
  kSilu,
  kSiluBackward,
  kGelu,
  kGeluBackward,
  kGeluTanh,
  kGeluTanhBackward,
};

struct FormulaSignature {
  std::string_view name;
  int inputs;
};

// In the order of the enumeration.
inline constexpr auto kFormulas = std::to_array<FormulaSignature>({
    {"multiply", 2},
    {"divide", 2},
    {"fma", 3},
    {"add_product", 4},
    {"add_quotient", 4},
    {"lerp", 3},
    {"normalize", 4},
    {"normalize_backward", 6},
    {"sqrt", 1},
    {"rsqrt", 1},
    {"exp", 1},
    {"expm1", 1},
    {"log", 1},
    {"log1p", 1},
    {"erf", 1},
    {"tanh", 1},
    {"tanh_backward", 2},
    {"sigmoid", 1},
    {"sigmoid_backward", 2},
    {"silu", 1},
    {"silu_backward", 2},
    {"gelu", 1},
    {"gelu_backward", 2},
    {"gelu_tanh", 1},
    {"gelu_tanh_backward", 2},
});

inline constexpr int kMaxFormulaInputs = 6;

template <class T>
using FormulaInputs = std::array<const T*, kMaxFormulaInputs>;

}  // namespace trainback
