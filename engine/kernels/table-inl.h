// The kernels that every back end shares, and its table. The includer has defined the helpers that
// functions-inl.h describes, kIsa, matmul, transpose and philox_blocks.

// Each uses those before it.
// clang-format off
#include "engine/kernels/functions-inl.h"
#include "engine/kernels/elementwise-inl.h"
#include "engine/kernels/rows-inl.h"
#include "engine/kernels/channels-inl.h"
#include "engine/kernels/updates-inl.h"
// clang-format on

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
                         .layer_norm_backward = layer_norm_backward,
                         .column_moments = column_moments,
                         .column_norm = column_norm,
                         .column_norm_backward = column_norm_backward,
                         .max_pool = max_pool,
                         .max_pool_backward = max_pool_backward,
                         .average_pool = average_pool,
                         .average_pool_backward = average_pool_backward,
                         .sgd = sgd,
                         .adam = adam,
                         .blend = blend};
