// Operators on strided views, for portable PyTorch. The order of each sum follows from the sizes
// alone, so no result depends on the strides, the threads or the instruction set: docs/numerics.md.
// Each throws if its arrays do not fit together, or have a type that it lacks.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "engine/kernels/compute.h"
#include "engine/ops/view.h"

namespace trainback::ops {

using MaybeView = std::optional<View>;

// `name` is that of a formula or an elementary function. The inputs are broadcast to y, and may
// share memory with it.
void pointwise(Compute& compute, std::string_view name, std::span<const View> inputs,
               const View& y);

// Between any two layouts of the same sizes.
void copy(Compute& compute, const View& from, const View& to);

// c = a b + bias over the last two axes, for each position along the others. The rows of c and the
// bias, which is one row, are contiguous.
void matmul(Compute& compute, const View& a, const View& b, const MaybeView& bias, const View& c);

// Sums along the middle axis of row-major [outer, n, inner], into [outer, inner]. With
// d = x - centre, and a = d where none is given, `first` gets the sums of a and `second` of a * d.
struct Moments {
  View x;
  MaybeView centre;
  MaybeView a;
  MaybeView first;
  MaybeView second;
};
void moments(Compute& compute, const Moments& arrays);

// These four work along the last axis of row-major float32.
void softmax(Compute& compute, const View& x, bool logarithm, const View& y);
void softmax_backward(Compute& compute, const View& y, const View& dy, bool logarithm,
                      const View& dx);

struct LayerNormArrays {
  View x;
  View weight;
  View mean;  // These two have a value for each row.
  View inverse_deviation;
};
void layer_norm(Compute& compute, const LayerNormArrays& arrays, const View& bias, float epsilon,
                const View& y);
void layer_norm_backward(Compute& compute, const LayerNormArrays& arrays, const View& dy,
                         const View& dx, const View& dweight, const View& dbias);

// Arrays of [batch, head, position, depth], whose last axis is contiguous. A query that may see no
// key gives zeros.
struct AttentionInputs {
  View queries;
  View keys;
  View values;
  MaybeView mask;  // Added to the scores. It is broadcast to [batch, head, query, key].
  bool causal;     // Query i sees the keys up to i.
  float scale;
};
void attention(Compute& compute, const AttentionInputs& inputs, const View& y,
               const View& log_sums);
void attention_backward(Compute& compute, const AttentionInputs& inputs, const View& dy,
                        const View& dqueries, const View& dkeys, const View& dvalues);

// Row-major float32, with any number of spatial axes. The images have their padding.
struct ConvolutionArrays {
  View images;   // [image, position..., channel]
  View weight;   // [filter, position..., channel of its group]
  View outputs;  // [image, position..., filter]
  Dims stride;
  Dims dilation;
};
// Each writes one of the three from the other two, or their gradients.
void convolve(Compute& compute, const ConvolutionArrays& arrays, const MaybeView& bias);
void convolve_to_images(Compute& compute, const ConvolutionArrays& arrays);
// Here the weight may be strided. `dbias` gets the outputs' sums.
void convolve_to_weight(Compute& compute, const ConvolutionArrays& arrays, const MaybeView& dbias);

// Element i of the row-major `y` is made of Philox's words under `key`: word i, or for float64
// words 2 i and 2 i + 1.
void uniform(Compute& compute, uint64_t key, const View& y);  // From 0 up to but not 1.
void normal(Compute& compute, uint64_t key, const View& y);
void bernoulli(Compute& compute, uint64_t key, double probability, const View& y);  // float32.

// The engine's update, on float32 of any layout.
void adam(Compute& compute, const Update& update, const View& gradient, const View& weight,
          const View& m, const View& v);

}  // namespace trainback::ops
