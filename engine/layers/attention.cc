// Multi-head self-attention, with the parameters of PyTorch's MultiheadAttention. One task does one
// head of one row.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/kernels/lookahead.h"
#include "engine/layers/layers.h"

namespace trainback {
namespace {

// Causal attention works on bands of this many positions, and skips the products between bands that
// are wholly masked.
constexpr int64_t kBand = 32;

constexpr int64_t kLineFloats = 16;

constexpr int64_t kMaxFetchedLength = 256;  // A longer head would crowd the cache.

// Its input is [length, 3 * width]: the queries, keys and values side by side.
class Attention : public Operation {
 public:
  Attention(int64_t length, int64_t width, int64_t heads, bool causal)
      : length_(length),
        width_(width),
        heads_(heads),
        depth_(width / heads),
        stride_(round_up(length, 2 * kLineFloats) + kLineFloats),
        band_(causal ? kBand : length),
        causal_(causal),
        scale_(static_cast<float>(1 / std::sqrt(static_cast<double>(depth_)))) {}

  int64_t plan(Compute& compute, int64_t max_rows) override {
    compute.reserve_scratch(stride_ * (depth_ + length_));
    return element_count(Shape{max_rows, heads_, length_, stride_});
  }

  void forward(const Call& call) override {
    for_each_head(call, false, [&](const Head& head, float* scratch) {
      const float* qkv = call.inputs[0].value + head.input;
      score(head, Matrix::row_major(qkv, 3 * width_), qkv + width_, scratch, head.weights);
      for_each_few_queries(head, [&](int64_t at, const Queries& queries) {
        call.kernels().weigh_scores(head.weights + at, queries, scale_);
      });
      mix_keys(head, head.weights, qkv + 2 * width_, call.output.value + head.output, width_);
    });
  }

  void backward(const Call& call) override {
    for_each_head(call, true, [&](const Head& head, float* scratch) {
      const float* qkv = call.inputs[0].value + head.input;
      float* dqkv = call.inputs[0].gradient + head.input;
      const Matrix dy = Matrix::row_major(call.output.gradient + head.output, width_);
      float* dscores = scratch + stride_ * depth_;
      mix_queries(head, head.weights, dy, dqkv + 2 * width_);
      score(head, dy, qkv + 2 * width_, scratch, dscores);
      for_each_few_queries(head, [&](int64_t at, const Queries& queries) {
        call.kernels().weigh_scores_backward(head.weights + at, dscores + at, queries, scale_);
      });
      mix_keys(head, dscores, qkv + width_, dqkv, 3 * width_);
      mix_queries(head, dscores, Matrix::row_major(qkv, 3 * width_), dqkv + width_);
    });
  }

  std::unique_ptr<Operation> on(Device& device) const override {
    return device.attention({length_, width_, heads_, band_, causal_, scale_});
  }

 private:
  struct Head {
    const Compute& compute;
    int64_t input;
    int64_t output;
    float* weights;  // [query, key]
    Lookahead* next;

    void multiply(Product product) const {
      product.wanted = next;
      compute.matmul_in_task(product);
    }
  };

  // A head's products are too small to hide the wait for their own arrays, so they fetch those of
  // the head that the thread will most likely take next.
  template <class Body>
  void for_each_head(const Call& call, bool backward, const Body& body) const {
    const auto head = [&](int64_t task, Lookahead* next) {
      const int64_t start = task / heads_ * length_ * width_;
      const int64_t column = task % heads_ * depth_;
      return Head{call.compute, 3 * start + column, start + column,
                  call.saved + task * length_ * stride_, next};
    };
    const int64_t tasks = call.rows * heads_;
    const int64_t grain = grain_of(length_ * length_);
    call.compute.pool().run(divide_up(tasks, grain), [&](int64_t some, int thread) {
      for (int64_t task = some * grain; task < std::min(tasks, (some + 1) * grain); ++task) {
        Lookahead next;
        const bool fetches = length_ <= kMaxFetchedLength;
        if (fetches && task + 1 < tasks) want_arrays(call, backward, head(task + 1, nullptr), next);
        body(head(task, fetches ? &next : nullptr), call.compute.scratch(thread));
      }
    });
  }

  void want_arrays(const Call& call, bool backward, const Head& head, Lookahead& ahead) const {
    for (int64_t top = 0; top < length_; top += band_)
      ahead.add(head.weights + top * stride_, stride_, band_end(top) - top, band_end(top));
    const Operand& qkv = call.inputs[0];
    ahead.add(qkv.value + head.input, width_, 3 * length_, depth_);
    ahead.add((backward ? call.output.gradient : call.output.value) + head.output, width_, length_,
              depth_);
    if (backward) ahead.add(qkv.gradient + head.input, width_, 3 * length_, depth_);
  }

  int64_t band_end(int64_t position) const {
    return std::min(length_, (position / band_ + 1) * band_);
  }

  // Calls body(offset in a square, queries).
  template <class Body>
  void for_each_few_queries(const Head& head, const Body& body) const {
    for (int64_t top = 0; top < length_; top += kSumLanes) {
      body(top * stride_, Queries{std::min<int64_t>(kSumLanes, length_ - top), stride_,
                                  causal_ ? top + 1 : length_, band_end(top), head.next});
    }
  }

  // square = by_query by_key^T
  void score(const Head& head, const Matrix& by_query, const float* by_key, float* transposed,
             float* square) const {
    head.compute.kernels().transpose(by_key, 3 * width_, length_, depth_, transposed, stride_);
    for (int64_t top = 0; top < length_; top += band_) {
      head.multiply({.m = band_end(top) - top,
                     .n = band_end(top),
                     .k = depth_,
                     .a = by_query.from(top, 0),
                     .b = Matrix::row_major(transposed, stride_),
                     .c = square + top * stride_,
                     .c_stride = stride_});
    }
  }

  // result = square by_key
  void mix_keys(const Head& head, const float* square, const float* by_key, float* result,
                int64_t stride) const {
    for (int64_t top = 0; top < length_; top += band_) {
      head.multiply({.m = band_end(top) - top,
                     .n = depth_,
                     .k = band_end(top),
                     .a = Matrix::row_major(square + top * stride_, stride_),
                     .b = Matrix::row_major(by_key, 3 * width_),
                     .c = result + top * stride,
                     .c_stride = stride});
    }
  }

  // result = square^T by_query
  void mix_queries(const Head& head, const float* square, const Matrix& by_query,
                   float* result) const {
    for (int64_t top = 0; top < length_; top += band_) {
      head.multiply({.m = band_end(top) - top,
                     .n = depth_,
                     .k = length_ - top,
                     .a = Matrix::row_major(square, stride_).transposed().from(top, top),
                     .b = by_query.from(top, 0),
                     .c = result + top * 3 * width_,
                     .c_stride = 3 * width_});
    }
  }

  int64_t length_;
  int64_t width_;
  int64_t heads_;
  int64_t depth_;
  int64_t stride_;  // Of a square: an odd number of cache lines, so that a column fills all sets.
  int64_t band_;
  bool causal_;
  float scale_;
};

}  // namespace

Value self_attention(const Scope& scope, const Settings& settings, const Value& input) {
  const int64_t width = input.shape[1];
  const int64_t heads = settings.integer("heads", kSize);
  if (width % heads != 0) {
    settings.fail("heads",
                  fmt::format("{} does not fit its input: {} heads do not divide the width of {}",
                              settings.text("type"), heads, describe(input.shape)));
  }
  const bool causal = settings.flag("causal", false);
  if (!causal) {
    scope.graph.note_mixed_positions(
        fmt::format("{} would attend to the padding. Give it `causal = true`", scope.name));
  }
  const Value qkv = dense(scope, settings, input, 3 * width, "in_proj_");
  const Value mixed =
      scope.apply<Attention>({qkv}, input.shape, input.shape[0], width, heads, causal);
  return dense(scope.within("out_proj"), settings, mixed, width);
}

Value attention_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"heads", "causal", "init"});
  require_rank(settings, input, 2, "[positions, width]");
  return self_attention(scope, settings, input);
}

}  // namespace trainback
