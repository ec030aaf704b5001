// The kernels that the CPU's back ends share, and their table. The includer has defined the helpers
// that functions-inl.h describes, kIsa, matmul, transpose and philox_blocks.

#define TRAINBACK_KERNEL inline

using Real = float;

// Each uses those before it.
// clang-format off
#include "engine/kernels/functions-inl.h"
#include "engine/kernels/elementwise-inl.h"
#include "engine/kernels/rows-inl.h"
#include "engine/kernels/scores-inl.h"
#include "engine/kernels/channels-inl.h"
#include "engine/kernels/updates-inl.h"
#include "engine/kernels/formulas-inl.h"
#include "engine/kernels/operators-inl.h"
// clang-format on

#ifdef HWY_TARGET
#include "engine/kernels/simd_abreast-inl.h"
#endif

inline void apply(Function function, const float* x, float* y, int64_t n) {
#ifdef HWY_TARGET
  using abreast::apply_as;
#endif
  constexpr std::array kByFunction{apply_as<Function::kRelu>,    apply_as<Function::kGelu>,
                                   apply_as<Function::kSilu>,    apply_as<Function::kTanh>,
                                   apply_as<Function::kSigmoid>, apply_as<Function::kExp>,
                                   apply_as<Function::kLog>,     apply_as<Function::kErf>};
  kByFunction.at(static_cast<size_t>(function))(x, y, n);
}

inline void apply_backward(Function function, const float* x, const float* y, const float* dy,
                           float* dx, int64_t n) {
#ifdef HWY_TARGET
  using abreast::apply_backward_as;
#endif
  constexpr std::array kByFunction{
      apply_backward_as<Function::kRelu>, apply_backward_as<Function::kGelu>,
      apply_backward_as<Function::kSilu>, apply_backward_as<Function::kTanh>,
      apply_backward_as<Function::kSigmoid>};
  kByFunction.at(static_cast<size_t>(function))(x, y, dy, dx, n);
}

inline void gate(Function function, const float* x, float* gates, float* y, int64_t n) {
#ifdef HWY_TARGET
  using abreast::gate_as;
#endif
  (function == Function::kGelu ? gate_as<Function::kGelu> : gate_as<Function::kSilu>)(x, gates, y,
                                                                                      n);
}

inline void gate_backward(Function function, const float* x, const float* gates, const float* dy,
                          float* dx, int64_t n) {
#ifdef HWY_TARGET
  using abreast::gate_backward_as;
#endif
  (function == Function::kGelu ? gate_backward_as<Function::kGelu>
                               : gate_backward_as<Function::kSilu>)(x, gates, dy, dx, n);
}

constexpr Kernels kTable{.isa = kIsa,
                         .matmul = matmul,
                         .transpose = transpose,
                         .philox = philox_blocks,
                         .apply = apply,
                         .apply_backward = apply_backward,
                         .add = add,
                         .divide = divide,
                         .divide_bytes = divide_bytes,
                         .dropout = dropout,
                         .sum = sum,
                         .dot = dot,
                         .softmax = softmax,
                         .softmax_backward = softmax_backward,
                         .binary_cross_entropy = binary_cross_entropy,
                         .squared_error = squared_error,
                         .layer_norm = layer_norm,
                         .layer_norm_backward = layer_norm_backward<true>,
                         .column_moments = column_moments,
                         .column_norm = column_norm,
                         .column_norm_backward = column_norm_backward,
                         .max_pool = max_pool,
                         .max_pool_backward = max_pool_backward,
                         .average_pool = average_pool,
                         .average_pool_backward = average_pool_backward,
                         .sgd = sgd,
                         .adam = adam,
                         .blend = blend,
                         .formula = formula,
                         .fill = fill,
                         .row_moments = row_moments,
                         .line_moments = line_moments,
                         .log_softmax = log_softmax,
                         .log_softmax_backward = log_softmax_backward,
                         .depthwise = depthwise,
                         .depthwise_input_gradient = depthwise_input_gradient,
                         .depthwise_weight_gradient = depthwise_weight_gradient,
                         .gate = gate,
                         .gate_backward = gate_backward,
                         .weigh_scores = weigh_scores,
                         .weigh_scores_backward = weigh_scores_backward};
