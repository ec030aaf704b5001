// One task does one head, a slab of queries at a time, so the memory grows with the number of keys
// and not with its square. The backward pass works the weights out again.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "engine/ops/ops.h"

namespace trainback::ops {
namespace {

constexpr int64_t kSlabQueries = kChainLength;

// Causal attention skips the products between bands of this many positions that are wholly masked.
constexpr int64_t kCausalBand = 32;

// The [position, depth] matrix of one head.
struct HeadRows {
  float* data;
  int64_t stride;

  HeadRows(const View& view, int64_t head)
      : data(view.as() + offset_of(view, head, 2)), stride(view.strides[2]) {}
  float* row(int64_t position) const { return data + position * stride; }
  Matrix from(int64_t position) const { return Matrix::row_major(row(position), stride); }
};

void require_rows(const View& view, const Dims& sizes) {
  view.require(sizes);
  if (view.size(3) > 1 && view.strides[3] != 1) throw Error("the last axis must be contiguous");
}

class AttentionHead {
 public:
  static int64_t scratch_floats(const AttentionInputs& in) {
    const int64_t depth = in.keys.size(3);
    return (3 * depth + 2 * kSlabQueries) * padded(in.keys.size(2));
  }

  AttentionHead(Compute& compute, const AttentionInputs& in, int64_t head, float* scratch)
      : compute_(compute),
        kernels_(compute.kernels()),
        in_(in),
        head_(head),
        queries_(in.queries.size(2)),
        keys_(in.keys.size(2)),
        depth_(in.keys.size(3)),
        line_(padded(keys_)),
        band_(in.causal ? kCausalBand : kSlabQueries),
        keys_across_(scratch),
        values_across_(keys_across_ + depth_ * line_),
        addends_(values_across_ + depth_ * line_),
        weights_(addends_ + depth_ * line_),
        dscores_(weights_ + kSlabQueries * line_) {
    lay_across(in.keys, keys_across_);
  }

  void forward(const HeadRows& y, float* log_sums) {
    for (top_ = 0; top_ < queries_; top_ += kSlabQueries) {
      weigh(log_sums);
      mix_keys(weights_, rows_of(in_.values), y);
    }
  }

  void backward(const HeadRows& dy, const HeadRows& dqueries, const HeadRows& dkeys,
                const HeadRows& dvalues) {
    lay_across(in_.values, values_across_);
    for (int64_t key = 0; key < keys_; ++key) {
      kernels_.fill(0, dkeys.row(key), depth_);
      kernels_.fill(0, dvalues.row(key), depth_);
    }
    for (top_ = 0; top_ < queries_; top_ += kSlabQueries) {
      weigh(nullptr);
      add_mixed_queries(weights_, dy, dvalues);
      score(dy, values_across_, dscores_);
      for_each_query(dscores_, [&](int64_t query, float* line, int64_t seen) {
        kernels_.softmax_backward(line_of(weights_, query), line, in_.scale, line, seen);
      });
      mix_keys(dscores_, rows_of(in_.keys), dqueries);
      add_mixed_queries(dscores_, rows_of(in_.queries), dkeys);
    }
  }

 private:
  // Lines that are a power of two apart would share a set of the cache.
  static int64_t padded(int64_t keys) { return round_up(keys, 32) + 16; }

  HeadRows rows_of(const View& view) const { return {view, head_}; }
  int64_t bottom() const { return std::min(queries_, top_ + kSlabQueries); }
  float* line_of(float* slab, int64_t query) const { return slab + (query - top_) * line_; }

  // The keys that any query of this one's band sees.
  int64_t keys_of_band(int64_t query) const {
    return in_.causal ? std::min(keys_, (query / band_ + 1) * band_) : keys_;
  }

  void lay_across(const View& view, float* to) const {
    const HeadRows rows = rows_of(view);
    kernels_.transpose(rows.data, rows.stride, keys_, depth_, to, line_);
  }

  // Calls body(query, its line, keys seen), and zeroes the rest of the band.
  template <class Body>
  void for_each_query(float* slab, const Body& body) const {
    for (int64_t query = top_; query < bottom(); ++query) {
      float* line = line_of(slab, query);
      const int64_t seen = in_.causal ? std::min(keys_, query + 1) : keys_;
      body(query, line, seen);
      kernels_.fill(0, line + seen, keys_of_band(query) - seen);
    }
  }

  void weigh(float* log_sums) const {
    score(rows_of(in_.queries), keys_across_, weights_);
    if (in_.mask) kernels_.fill(in_.scale, addends_, keys_);
    for_each_query(weights_, [&](int64_t query, float* line, int64_t seen) {
      if (in_.mask) {
        kernels_.formula(Formula::kFma, {line, addends_, rows_of(*in_.mask).row(query)}, line,
                         seen);
      }
      const bool sees_none = std::all_of(line, line + seen, [](float x) { return x == -INFINITY; });
      SoftmaxScale scale{0, 1};
      if (sees_none)
        kernels_.fill(0, line, seen);
      else
        scale = kernels_.softmax(line, in_.mask ? 1 : in_.scale, line, seen);
      if (log_sums == nullptr) return;
      kernels_.apply(Function::kLog, &scale.sum, log_sums + query, 1);
      log_sums[query] += scale.max;
    });
  }

  // slab = by_query across
  void score(const HeadRows& by_query, const float* across, float* slab) const {
    for (int64_t first = top_; first < bottom(); first += band_) {
      compute_.matmul_in_task({.m = std::min(band_, bottom() - first),
                               .n = keys_of_band(first),
                               .k = depth_,
                               .a = by_query.from(first),
                               .b = Matrix::row_major(across, line_),
                               .c = line_of(slab, first),
                               .c_stride = line_});
    }
  }

  // result = slab by_key
  void mix_keys(float* slab, const HeadRows& by_key, const HeadRows& result) const {
    for (int64_t first = top_; first < bottom(); first += band_) {
      compute_.matmul_in_task({.m = std::min(band_, bottom() - first),
                               .n = depth_,
                               .k = keys_of_band(first),
                               .a = Matrix::row_major(line_of(slab, first), line_),
                               .b = by_key.from(0),
                               .c = result.row(first),
                               .c_stride = result.stride});
    }
  }

  // result += slab^T by_query
  void add_mixed_queries(float* slab, const HeadRows& by_query, const HeadRows& result) const {
    const int64_t end = keys_of_band(bottom() - 1);
    for (int64_t key = 0, count = 0; key < end; key += count) {
      // The keys before the slab are seen by all of it.
      const int64_t first = in_.causal ? std::max(top_, key) : top_;
      count = in_.causal ? std::min(end, std::max(top_, key + band_)) - key : end;
      compute_.matmul_in_task(
          {.m = count,
           .n = depth_,
           .k = bottom() - first,
           .a = Matrix::row_major(line_of(slab, first) + key, line_).transposed(),
           .b = by_query.from(first),
           .c = addends_,
           .c_stride = depth_});
      for (int64_t i = 0; i < count; ++i) {
        kernels_.add(result.row(key + i), addends_ + i * depth_, result.row(key + i), depth_);
      }
    }
  }

  const Compute& compute_;
  const Kernels& kernels_;
  const AttentionInputs& in_;
  int64_t head_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t line_;  // The stride of the arrays below.
  int64_t band_;
  int64_t top_ = 0;  // The slab's first query.
  float* keys_across_;
  float* values_across_;
  float* addends_;
  float* weights_;
  float* dscores_;
};

// Calls body(head, its number).
template <class Body>
void for_each_attention_head(Compute& compute, AttentionInputs in, const Body& body) {
  const Dims sizes{in.queries.size(0), in.queries.size(1), in.queries.size(2), in.queries.size(3)};
  const int64_t keys = in.keys.size(2);
  require_rows(in.queries, sizes);
  for (const View* view : {&in.keys, &in.values})
    require_rows(*view, {sizes[0], sizes[1], keys, sizes[3]});
  if (in.mask) {
    in.mask = in.mask->broadcast_to({sizes[0], sizes[1], sizes[2], keys});
    require_rows(*in.mask, in.mask->sizes);
  }
  if (keys == 0 || sizes[3] == 0) throw Error("attention needs keys, and a depth");
  compute.reserve_scratch(AttentionHead::scratch_floats(in));
  compute.for_each(sizes[0] * sizes[1], (sizes[2] + 1) * keys, [&](int64_t number, int thread) {
    AttentionHead head(compute, in, number, compute.scratch(thread));
    body(head, number);
  });
}

}  // namespace

void attention(Compute& compute, const AttentionInputs& inputs, const View& y,
               const View& log_sums) {
  require_rows(y, inputs.queries.sizes);
  log_sums.require_row_major({y.size(0), y.size(1), y.size(2)});
  for_each_attention_head(compute, inputs, [&](AttentionHead& head, int64_t number) {
    head.forward({y, number}, log_sums.as() + number * y.size(2));
  });
}

void attention_backward(Compute& compute, const AttentionInputs& inputs, const View& dy,
                        const View& dqueries, const View& dkeys, const View& dvalues) {
  for (const View* view : {&dy, &dqueries}) require_rows(*view, inputs.queries.sizes);
  for (const View* view : {&dkeys, &dvalues}) require_rows(*view, inputs.keys.sizes);
  for_each_attention_head(compute, inputs, [&](AttentionHead& head, int64_t number) {
    head.backward({dy, number}, {dqueries, number}, {dkeys, number}, {dvalues, number});
  });
}

}  // namespace trainback::ops
