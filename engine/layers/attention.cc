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

constexpr int64_t kMaxFetchedLength = 256;  // A longer head would crowd the cache.

// Its input is [length, 3 * width]: the queries, keys and values side by side.
class Attention : public Operation {
 public:
  Attention(int64_t length, int64_t width, int64_t heads, bool causal)
      : length_(length),
        width_(width),
        heads_(heads),
        depth_(width / heads),
        band_(causal ? kBand : length),
        causal_(causal),
        scale_(static_cast<float>(1 / std::sqrt(static_cast<double>(depth_)))) {}

  int64_t plan(Compute& compute, int64_t max_rows) override {
    compute.reserve_scratch(length_ * (depth_ + length_));
    return element_count(Shape{max_rows, heads_, length_, length_});
  }

  void forward(const Call& call) override {
    for_each_head(call, false, [&](const Head& head, float* scratch) {
      const float* qkv = call.inputs[0].value + head.input;
      score(head, Matrix::row_major(qkv, 3 * width_), qkv + width_, scratch, head.weights);
      for_each_query(head.weights, -INFINITY, [&](int64_t at, int64_t count) {
        head.fetch_a_little();
        call.kernels().softmax(head.weights + at, scale_, head.weights + at, count);
      });
      mix_keys(head, head.weights, qkv + 2 * width_, call.output.value + head.output, width_);
    });
  }

  void backward(const Call& call) override {
    for_each_head(call, true, [&](const Head& head, float* scratch) {
      const float* qkv = call.inputs[0].value + head.input;
      float* dqkv = call.inputs[0].gradient + head.input;
      const Matrix dy = Matrix::row_major(call.output.gradient + head.output, width_);
      float* dscores = scratch + length_ * depth_;
      mix_queries(head, head.weights, dy, dqkv + 2 * width_);
      score(head, dy, qkv + 2 * width_, scratch, dscores);
      for_each_query(dscores, -0.0F, [&](int64_t at, int64_t count) {
        head.fetch_a_little();
        call.kernels().softmax_backward(head.weights + at, dscores + at, scale_, dscores + at,
                                        count);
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

    // The products alone would have to fetch faster than memory delivers.
    void fetch_a_little() const {
      constexpr int kRows = 4;
      if (next == nullptr) return;
      Lookahead::Piece piece = next->take(kRows, weights);
      for (int row = 0; row < kRows; ++row) piece.fetch_row();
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
                  call.saved + task * length_ * length_, next};
    };
    const int64_t tasks = call.rows * heads_;
    call.compute.for_each(tasks, length_ * length_, [&](int64_t task, int thread) {
      Lookahead next;
      const bool fetches = length_ <= kMaxFetchedLength;
      if (fetches && task + 1 < tasks) want_arrays(call, backward, head(task + 1, nullptr), next);
      body(head(task, fetches ? &next : nullptr), call.compute.scratch(thread));
    });
  }

  void want_arrays(const Call& call, bool backward, const Head& head, Lookahead& ahead) const {
    for (int64_t top = 0; top < length_; top += band_)
      ahead.add(head.weights + top * length_, length_, band_end(top) - top, band_end(top));
    const Operand& qkv = call.inputs[0];
    ahead.add(qkv.value + head.input, width_, 3 * length_, depth_);
    ahead.add((backward ? call.output.gradient : call.output.value) + head.output, width_, length_,
              depth_);
    if (backward) ahead.add(qkv.gradient + head.input, width_, 3 * length_, depth_);
  }

  int64_t band_end(int64_t position) const {
    return std::min(length_, (position / band_ + 1) * band_);
  }

  // Calls body(offset, count) for each line of `square`, and zeroes the keys of its band
  // that it does not see. Parts of vectors are slow, so `count` takes in some of those, which first
  // become `neutral`: a value that changes no bit of the others' results.
  template <class Body>
  void for_each_query(float* square, float neutral, const Body& body) const {
    const auto counted = [&](int64_t query) {
      return causal_ ? std::min(length_, round_up(query + 1, kSumLanes)) : length_;
    };
    for (int64_t query = 0; causal_ && query < length_; ++query) {
      float* line = square + query * length_;
      std::fill(line + query + 1, line + counted(query), neutral);
    }
    for (int64_t query = 0; query < length_; ++query) body(query * length_, counted(query));
    for (int64_t query = 0; causal_ && query < length_; ++query) {
      float* line = square + query * length_;
      std::fill(line + query + 1, line + band_end(query), 0.0F);
    }
  }

  // square = by_query by_key^T
  void score(const Head& head, const Matrix& by_query, const float* by_key, float* transposed,
             float* square) const {
    head.compute.kernels().transpose(by_key, 3 * width_, length_, depth_, transposed, length_);
    for (int64_t top = 0; top < length_; top += band_) {
      head.multiply({.m = band_end(top) - top,
                     .n = band_end(top),
                     .k = depth_,
                     .a = by_query.from(top, 0),
                     .b = Matrix::row_major(transposed, length_),
                     .c = square + top * length_,
                     .c_stride = length_});
    }
  }

  // result = square by_key
  void mix_keys(const Head& head, const float* square, const float* by_key, float* result,
                int64_t stride) const {
    for (int64_t top = 0; top < length_; top += band_) {
      head.multiply({.m = band_end(top) - top,
                     .n = depth_,
                     .k = band_end(top),
                     .a = Matrix::row_major(square + top * length_, length_),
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
                     .a = Matrix::row_major(square, length_).transposed().from(top, top),
                     .b = by_query.from(top, 0),
                     .c = result + top * 3 * width_,
                     .c_stride = 3 * width_});
    }
  }

  int64_t length_;
  int64_t width_;
  int64_t heads_;
  int64_t depth_;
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
  const Value qkv = dense(scope, settings, input, 3 * width, "in_proj_");
  const Value mixed = scope.apply<Attention>({qkv}, input.shape, input.shape[0], width, heads,
                                             settings.flag("causal", false));
  return dense(scope.within("out_proj"), settings, mixed, width);
}

Value attention_layer(const Scope& scope, const Settings& settings, const Value& input) {
  settings.allow({"heads", "causal", "init"});
  require_rank(settings, input, 2, "[positions, width]");
  return self_attention(scope, settings, input);
}

}  // namespace trainback
