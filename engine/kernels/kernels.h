// The arithmetic of training, as single-threaded functions on plain arrays. There is one table of
// them for each instruction set, and all give the same bits: docs/numerics.md writes the order
// down.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/kernels/formulas.h"

namespace trainback {

// Changes whenever a run file and its data would give other bits.
inline constexpr uint32_t kNumericsVersion = 1;

// A product's sum over k: fma chains of kChainLength, added in order within groups of kGroupLength.
inline constexpr int64_t kChainLength = 128;
inline constexpr int64_t kGroupLength = 1024;

// Any other sum along a row has this many running sums, whatever the width of a vector.
inline constexpr int kSumLanes = 16;

// Sums down columns take this many lines at a time.
inline constexpr int64_t kColumnSumBlock = 128;

// The gradient's norm and the journal's hash of the weights are both made of pieces of this size.
inline constexpr int64_t kPieceFloats = 4096;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) {
  return divide_up(a, multiple) * multiple;
}

enum class Isa : uint8_t { kScalar, kAvx2, kAvx512, kNeon };

// Where the positions along one axis of a matrix are: evenly spaced, or listed. A list is how a
// convolution sees an image as rows of patches without copying it.
struct Axis {
  int64_t stride = 0;
  const uint32_t* offsets = nullptr;

  constexpr int64_t operator[](int64_t i) const {
    return offsets != nullptr ? offsets[i] : i * stride;
  }
  constexpr Axis from(int64_t i) const {
    return {stride, offsets != nullptr ? offsets + i : nullptr};
  }
};

struct Matrix {
  const float* data = nullptr;
  Axis rows;
  Axis columns;

  static constexpr Matrix row_major(const float* data, int64_t stride) {
    return {data, {stride}, {1}};
  }
  constexpr Matrix transposed() const { return {data, columns, rows}; }
  float operator()(int64_t row, int64_t column) const { return data[rows[row] + columns[column]]; }

  // The part that starts at this element.
  constexpr Matrix from(int64_t row, int64_t column) const {
    return {data + row * rows.stride + column * columns.stride, rows.from(row),
            columns.from(column)};
  }
};

class Lookahead;

// c = a b + bias, for a of m x k and b of k x n.
struct Product {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix b;  // Evenly spaced, and contiguous along one axis.
  float* c = nullptr;
  int64_t c_stride = 0;
  const float* bias = nullptr;   // Optional: n values.
  float* column_sums = nullptr;  // Optional: gets b's n column sums, in the order of a row of c.
  // Optional, within a task: what to fetch meanwhile, for products too small to fetch for
  // themselves.
  Lookahead* wanted = nullptr;
};

// The part of a product that sums over one stretch of k, by default a group.
constexpr Product stretch_of(Product p, int64_t number, int64_t length = kGroupLength) {
  const int64_t start = number * length;
  if (p.k > length) p.bias = nullptr;  // It is added after the last stretch.
  p.a = p.a.from(0, start);
  p.b = p.b.from(start, 0);
  p.k = p.k - start < length ? p.k - start : length;
  return p;
}

// The part of a product that gives up to this many rows and columns of its result.
constexpr Product part_of(Product p, int64_t top, int64_t rows, int64_t left, int64_t columns) {
  p.m = p.m - top < rows ? p.m - top : rows;
  p.n = p.n - left < columns ? p.n - left : columns;
  p.a = p.a.from(top, 0);
  p.b = p.b.from(0, left);
  p.c += top * p.c_stride + left;
  if (p.bias != nullptr) p.bias += left;
  p.column_sums = p.column_sums != nullptr && top == 0 ? p.column_sums + left : nullptr;
  return p;
}

// A product works on a block of b at a time, which should stay in the second-level cache.
inline constexpr int64_t kBlockColumns = 512;
inline constexpr int64_t kBlockFloats = kChainLength * kBlockColumns;

// Where a thread lays such a block out. Parts of one product with the same columns find it there
// again, and any other must first forget its source.
struct PackedBlock {
  struct Source {
    const float* data;
    int64_t rows;  // The blocks of a broadcast b start at one address, and differ only in size.
    int64_t columns;

    bool operator==(const Source&) const = default;
  };
  alignas(64) float values[kBlockFloats];
  Source source;
  alignas(64) std::byte room[6 << 16];  // For a product that passes over zeros.
};

enum class Function : uint8_t { kRelu, kGelu, kSilu, kTanh, kSigmoid, kExp, kLog, kErf };

// exp(x - max) / sum is the softmax of a row.
struct SoftmaxScale {
  float max;
  float sum;
};

// Up to kSumLanes lines of attention's scores. Query i sees the first `seen + i` keys, or all
// `keys` if those are fewer, and its results for the others are zero. At most 32 are unseen.
struct Queries {
  int64_t count;
  int64_t stride;
  int64_t seen;
  int64_t keys;
  Lookahead* wanted = nullptr;  // Optional: what to fetch meanwhile.
};

// The windows of a pooling over one image, each of `size` pixels with `channels` values.
struct Windows {
  const uint32_t* corners;
  int64_t count;
  const uint32_t* pixels;  // From a window's corner.
  int64_t size;
  int64_t channels;
};

// y = fma((x - mean) * inverse_deviation, weight, bias), with one of each for each column.
struct ColumnNorm {
  const float* mean;
  const float* inverse_deviation;
  const float* weight;
  const float* bias;
};

struct Update {
  float gradient_scale;  // From clipping.
  float decay;           // Added to the gradient, times the weight.
  float keep;            // What decoupled decay leaves of the weight.
  float rate;            // For Adam, with the first moment's bias correction.
  float momentum;        // SGD.
  bool nesterov;
  float new_share1;  // Adam: 1 - beta1, beta2, 1 - beta2, 1 / sqrt(1 - beta2^t).
  float beta2;
  float new_share2;
  float correction2;
  float epsilon;
};

// An output may be the same array as an input, except in matmul and transpose.
struct Kernels {
  Isa isa;

  // For k from 1 to kGroupLength. Compute::matmul takes any size.
  void (*matmul)(const Product& product, PackedBlock& packed);
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride);
  void (*philox)(uint64_t key, uint64_t substream, uint64_t first_block, int64_t blocks,
                 uint32_t* words);

  void (*apply)(Function function, const float* x, float* y, int64_t n);
  // For the activations: the functions before kExp.
  void (*apply_backward)(Function function, const float* x, const float* y, const float* dy,
                         float* dx, int64_t n);
  void (*add)(const float* a, const float* b, float* y, int64_t n);
  void (*divide)(const float* x, float divisor, float* y, int64_t n);
  void (*divide_bytes)(const uint8_t* x, float divisor, float* y, int64_t n);
  // Zero where the word is below the threshold, and x * scale elsewhere.
  void (*dropout)(const float* x, const uint32_t* words, uint32_t threshold, float scale, float* y,
                  int64_t n);

  float (*sum)(const float* x, int64_t n);
  float (*dot)(const float* a, const float* b, int64_t n);
  // Of x * scale.
  SoftmaxScale (*softmax)(const float* x, float scale, float* y, int64_t n);
  void (*softmax_backward)(const float* y, const float* dy, float scale, float* dx, int64_t n);

  // Each gives a loss for every element, and the gradient of that loss divided by `count`.
  void (*binary_cross_entropy)(const float* x, const float* target, float count, float* loss,
                               float* dx, int64_t n);
  void (*squared_error)(const float* x, const float* target, float count, float* loss, float* dx,
                        int64_t n);

  // One row. `moments` holds its mean and inverse deviation. Backward adds to dweight and dbias.
  void (*layer_norm)(const float* x, const float* weight, const float* bias, float epsilon,
                     float* y, float* moments, int64_t n);
  void (*layer_norm_backward)(const float* x, const float* weight, const float* moments,
                              const float* dy, float* dx, float* dweight, float* dbias, int64_t n);

  // With d = x - centre, and a = d where none is given: the column sums of a, then those of a * d.
  void (*column_moments)(const float* a, const float* x, const float* centre, int64_t rows,
                         int64_t n, float* sums);
  void (*column_norm)(const float* x, ColumnNorm norm, float* y, int64_t rows, int64_t n);
  // `means` is the column_moments of dy, divided by the number of rows behind the statistics.
  void (*column_norm_backward)(const float* x, ColumnNorm norm, const float* means, const float* dy,
                               float* dx, int64_t rows, int64_t n);

  // `winner` says which place held the maximum. Backward adds to dx.
  void (*max_pool)(const float* x, const Windows& windows, float* y, float* winner);
  void (*max_pool_backward)(const float* dy, const float* winner, const Windows& windows,
                            float* dx);
  void (*average_pool)(const float* x, const Windows& windows, float* y);
  void (*average_pool_backward)(const float* dy, const Windows& windows, float* dx);

  // Each returns whether all that it wrote is finite. `velocity` is null without momentum.
  bool (*sgd)(const Update& update, const float* gradient, float* weight, float* velocity,
              int64_t n);
  bool (*adam)(const Update& update, const float* gradient, float* weight, float* m, float* v,
               int64_t n);
  // average += share * (x - average)
  void (*blend)(const float* x, float share, float* average, int64_t n);

  void (*formula)(Formula formula, FormulaInputs<float> inputs, float* y, int64_t n);
  void (*fill)(float value, float* y, int64_t n);
  // What column_moments gives for a column, for a row.
  void (*row_moments)(const float* a, const float* x, float centre, int64_t n, float* sums);
  // The bits of column_moments, faster where the rows are long.
  void (*line_moments)(const float* a, const float* x, const float* centre, int64_t rows, int64_t n,
                       float* sums);
  void (*log_softmax)(const float* x, float* y, int64_t n);  // y is not x.
  void (*log_softmax_backward)(const float* y, const float* dy, float* dx, int64_t n);
  // A convolution of each channel by itself, with weights of [pixel, channel]. The bias is
  // optional. The gradients are added to.
  void (*depthwise)(const float* x, const float* weight, const float* bias, const Windows& windows,
                    float* y);
  void (*depthwise_input_gradient)(const float* dy, const float* weight, const Windows& windows,
                                   float* dx);
  void (*depthwise_weight_gradient)(const float* x, const float* dy, const Windows& windows,
                                    float* dweight);

  // The bits of apply and apply_backward for GELU and SiLU, which are x times a gate. Keeping the
  // gates saves working them out twice.
  void (*gate)(Function function, const float* x, float* gates, float* y, int64_t n);
  void (*gate_backward)(Function function, const float* x, const float* gates, const float* dy,
                        float* dx, int64_t n);

  // The bits of softmax and softmax_backward for each query's keys, in place.
  void (*weigh_scores)(float* scores, const Queries& queries, float scale);
  void (*weigh_scores_backward)(const float* weights, float* dscores, const Queries& queries,
                                float scale);
};

std::string_view name_of(Isa isa);
Isa isa_named(std::string_view name);  // Throws for an unknown one.

// What this build can run on this processor, from the scalar reference up to the fastest.
std::vector<Isa> available_isas();

// The fastest by default. Throws if the one asked for is not available.
const Kernels& kernels_for(std::optional<Isa> isa = {});

}  // namespace trainback
