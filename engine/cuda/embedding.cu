// layers/embedding.cc. Without atomics, a line's gradient has one owner: its first token, which
// follows a list through the others.
#include "engine/cuda/lanes.h"
#include "engine/graph/operation.h"

namespace trainback::cuda {
namespace {

struct Link {
  int64_t next;  // The next token with the same id, or the number of tokens.
  bool first;
};

void link_tokens(const Gpu& gpu, const float* ids, int64_t tokens, Link* links) {
  for_each_item(gpu, tokens, 1, [=] __device__(int64_t token) {
    int64_t before = token - 1;
    while (before >= 0 && ids[before] != ids[token]) --before;
    int64_t next = token + 1;
    while (next < tokens && ids[next] != ids[token]) ++next;
    links[token] = {next, before < 0};
  });
}

void sum_by_id(const Gpu& gpu, const float* ids, const Link* links, Lines tokens, const float* dy,
               float* table) {
  for_each_item(gpu, tokens.count, tokens.width, [=] __device__(int64_t first) {
    if (!links[first].first) return;
    lanes::for_each(tokens.width, [&](lanes::Position at) {
      float total = 0;
      for (int64_t token = first; token < tokens.count; token = links[token].next)
        total = total + at.load(dy + token * tokens.width);
      at.store(table + static_cast<int64_t>(ids[first]) * tokens.width, total);
    });
  });
}

void sum_rows(const Gpu& gpu, int64_t rows, int64_t size, const float* dy, float* table) {
  spread(gpu, size, [=] __device__(int64_t) {
    lanes::for_each(size, [&](lanes::Position at) {
      at.store(table, 0.0F + lanes::sum_of_parts(at, dy, rows, size));  // The CPU starts from +0.
    });
  });
}

class Embedding : public Operation {
 public:
  Embedding(Gpu& gpu, Lines output, int64_t vocabulary, int64_t positions)
      : gpu_(gpu), output_(output), vocabulary_(vocabulary), positions_(positions) {}

  int64_t plan(Compute& /*compute*/, int64_t max_rows) override {
    gpu_.scratch<Link>(max_rows * output_.count);
    return 0;
  }

  void forward(const Call& call) override {
    const int64_t length = output_.count;
    const int64_t width = output_.width;
    const float* ids = call.inputs[0].value;
    const float* table = call.inputs[1].value;
    const float* positions = call.optional_input(2).value;
    float* y = call.output.value;
    for_each_item(gpu_, call.rows * length, width, [=] __device__(int64_t token) {
      const float* found = table + static_cast<int64_t>(ids[token]) * width;
      if (positions != nullptr) {
        lanes::add(found, positions + token % length * width, y + token * width, width);
      } else {
        lanes::copy(found, y + token * width, width);
      }
    });
  }

  void backward(const Call& call) override {
    const Lines tokens{call.rows * output_.count, output_.width};
    if (float* table = call.inputs[1].gradient) {
      Link* links = gpu_.scratch<Link>(tokens.count);
      gpu_.zero(table, vocabulary_ * tokens.width);
      link_tokens(gpu_, call.inputs[0].value, tokens.count, links);
      sum_by_id(gpu_, call.inputs[0].value, links, tokens, call.output.gradient, table);
    }
    if (float* table = call.optional_input(2).gradient) {
      const int64_t used = output_.count * tokens.width;
      sum_rows(gpu_, call.rows, used, call.output.gradient, table);
      gpu_.zero(table + used, positions_ * tokens.width - used);
    }
  }

 private:
  Gpu& gpu_;
  Lines output_;
  int64_t vocabulary_;
  int64_t positions_;
};

}  // namespace

Device::Twin Gpu::embedding(Lines output, int64_t vocabulary, int64_t positions) {
  return std::make_unique<Embedding>(*this, output, vocabulary, positions);
}

}  // namespace trainback::cuda
