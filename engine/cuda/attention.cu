// layers/attention.cc with all rows, heads and bands of each product in one launch.
#include "engine/cuda/lanes.h"
#include "engine/cuda/tiled_product.h"
#include "engine/graph/operation.h"
#include "snapshot/state/dtype.h"

namespace trainback::cuda {
namespace {

constexpr int64_t band_end(const AttentionShape& shape, int64_t position) {
  const int64_t end = (position / shape.band + 1) * shape.band;
  return end < shape.length ? end : shape.length;
}

// Every head's [position, depth] matrix, within lines of `stride` values.
struct Heads {
  float* data;
  int64_t stride;
};

// Each product is between two such matrices and a square of [query, key].
struct Bands {
  enum class Kind : uint8_t {
    kScore,      // square = by_query by_key^T
    kMixKeys,    // by_query = square by_key
    kMixQueries  // by_key = square^T by_query
  };

  AttentionShape shape;
  Kind kind;
  float* squares;
  Heads by_query;
  Heads by_key;

  __device__ Product operator()(int64_t task) const {
    const int64_t length = shape.length;
    const int64_t depth = shape.width / shape.heads;
    const int64_t bands = divide_up(length, shape.band);
    const int64_t head = task / bands;
    const int64_t top = task % bands * shape.band;
    const int64_t end = band_end(shape, top);
    const int64_t first_line = head / shape.heads * length;
    const int64_t column = head % shape.heads * depth;
    float* square = squares + (head * length + top) * length;
    float* queries = by_query.data + (first_line + top) * by_query.stride + column;
    float* keys = by_key.data + first_line * by_key.stride + column;
    if (kind == Kind::kScore) {
      return {end - top,
              end,
              depth,
              Matrix::row_major(queries, by_query.stride),
              Matrix::row_major(keys, by_key.stride).transposed(),
              square,
              length};
    }
    if (kind == Kind::kMixKeys) {
      return {end - top,
              depth,
              end,
              Matrix::row_major(square, length),
              Matrix::row_major(keys, by_key.stride),
              queries,
              by_query.stride};
    }
    return {end - top,
            depth,
            length - top,
            Matrix::row_major(square + top, length).transposed(),
            Matrix::row_major(queries, by_query.stride),
            keys + top * by_key.stride,
            by_key.stride};
  }
};

// The softmax of each query's scores, or with its `weights` their gradient, in place.
void soften(const Gpu& gpu, AttentionShape shape, int64_t rows, const float* weights,
            float* squares) {
  for_each_line(gpu, rows * shape.heads * shape.length, [=] __device__(int64_t line) {
    const int64_t query = line % shape.length;
    const int64_t seen = shape.causal ? query + 1 : shape.length;
    float* scores = squares + line * shape.length;
    if (weights == nullptr) {
      lanes::softmax(scores, shape.scale, scores, seen);
    } else {
      lanes::softmax_backward(weights + line * shape.length, scores, shape.scale, scores, seen);
    }
    lanes::fill(scores + seen, 0, band_end(shape, query) - seen);
  });
}

class Attention : public Operation {
 public:
  Attention(Gpu& gpu, const AttentionShape& shape) : gpu_(gpu), shape_(shape) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    gpu_.scratch<float>(square_floats(max_rows));
    return square_floats(max_rows);
  }

  void forward(const Call& call) override {
    const auto [q, k, v] = split(call.inputs[0].value);
    run(call, Kind::kScore, call.saved, q, k);
    soften(gpu_, shape_, call.rows, nullptr, call.saved);
    run(call, Kind::kMixKeys, call.saved, {call.output.value, shape_.width}, v);
  }

  void backward(const Call& call) override {
    const auto [q, k, v] = split(call.inputs[0].value);
    const auto [dq, dk, dv] = split(call.inputs[0].gradient);
    const Heads dy{call.output.gradient, shape_.width};
    float* dscores = gpu_.scratch<float>(square_floats(call.rows));
    run(call, Kind::kMixQueries, call.saved, dy, dv);
    run(call, Kind::kScore, dscores, dy, v);
    soften(gpu_, shape_, call.rows, call.saved, dscores);
    run(call, Kind::kMixKeys, dscores, dq, k);
    run(call, Kind::kMixQueries, dscores, q, dk);
  }

 private:
  using Kind = Bands::Kind;

  int64_t square_floats(int64_t rows) const {
    return element_count(Shape{rows, shape_.heads, shape_.length, shape_.length});
  }

  std::array<Heads, 3> split(float* qkv) const {
    const int64_t width = shape_.width;
    return {{{qkv, 3 * width}, {qkv + width, 3 * width}, {qkv + 2 * width, 3 * width}}};
  }

  void run(const Call& call, Kind kind, float* squares, Heads by_query, Heads by_key) const {
    multiply<2>(gpu_, Bands{shape_, kind, squares, by_query, by_key},
                call.rows * shape_.heads * divide_up(shape_.length, shape_.band),
                band_end(shape_, 0),
                kind == Kind::kScore ? shape_.length : shape_.width / shape_.heads);
  }

  Gpu& gpu_;
  AttentionShape shape_;
};

}  // namespace

Device::Twin Gpu::attention(const AttentionShape& shape) {
  return std::make_unique<Attention>(*this, shape);
}

}  // namespace trainback::cuda
