// An accelerator with memory of its own, which gives the CPU's bits. Its work is queued in order,
// and only the calls that hand something to the host wait for it. All but release() may throw.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>

#include "engine/kernels/kernels.h"

namespace trainback {

class Device;
class Operation;
class Stream;

struct Release {
  Device* device = nullptr;  // Null for the host's memory.
  void operator()(void* memory) const;
};

// The host may not touch one that a device made, and it may not outlive that device.
template <class T>
using Array = std::unique_ptr<T, Release>;

// One row of a batch, as lines along its last axis.
struct Lines {
  int64_t count;
  int64_t width;
};

using Pair = std::array<int64_t, 2>;  // Down, across.

// A window that slides over an image of [height, width, channels].
struct WindowGrid {
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t image_size;
  Pair size;
  Pair stride;
  Pair output;

  // Throws unless an Axis can list the places in this many images.
  void require_listable(int64_t rows) const;
};

struct AttentionShape {
  int64_t length;
  int64_t width;
  int64_t heads;
  int64_t band;
  bool causal;
  float scale;
};

enum class LossKind : uint8_t { kCrossEntropy, kBinaryCrossEntropy, kSquaredError };

struct LossArrays {
  const float* output;
  const float* target;
  float* losses;  // One for each item.
  float* hits;    // 1 where the item's prediction is right, else 0.
  float* gradient;
};

// Of kPieceFloats weights, or of the rest of them.
struct WeightPiece {
  uint64_t hash = 0;
  float squares = 0;  // Of the gradient.
  bool finite = true;
};

struct UpdateArrays {
  int64_t size;
  const float* gradient;
  float* weight;
  float* first;    // Null for SGD without momentum.
  float* second;   // Null for SGD.
  float* average;  // Optional.
  float average_share;
};

// Values on their way to pinned memory of the host. It may outlive its device, and go to any
// thread.
class Export {
 public:
  virtual ~Export() = default;
  virtual const float* values() const = 0;  // Not to be read until wait() has returned.
  virtual void wait() const = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;

  template <class T>
  Array<T> array(int64_t count) {
    return {static_cast<T*>(allocate(count * sizeof(T))), {this}};
  }
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;

  // Each is done with the host's memory when it returns.
  virtual void upload(const void* from, void* to, size_t bytes) = 0;
  virtual void download(const void* from, void* to, size_t bytes) = 0;

  // Copies beside the work that follows, which therefore may not change the values until it has
  // been made to wait. await_exports() does that, without holding up the host.
  virtual std::shared_ptr<const Export> start_export(std::span<const float> values) = 0;
  virtual void await_exports() = 0;

  virtual void zero(float* values, int64_t n) = 0;
  virtual void copy(const float* from, float* to, int64_t n) = 0;
  virtual void add(const float* a, const float* b, float* y, int64_t n) = 0;
  virtual void matmul(const Product& product) = 0;

  // `items` has one line of classes for each item. The gradient is divided by `count`.
  virtual void loss(LossKind kind, Lines items, float count, const LossArrays& arrays) = 0;

  // The pieces are the host's. The first sets their squares, the second the rest.
  virtual void measure_gradient(std::span<const float> gradient, std::span<WeightPiece> pieces) = 0;
  virtual void update(const Update& update, const UpdateArrays& arrays,
                      std::span<WeightPiece> pieces) = 0;

  // The operations of engine/layers, with the same operands.
  using Twin = std::unique_ptr<Operation>;
  virtual Twin activation(Function function, int64_t size) = 0;
  virtual Twin attention(const AttentionShape& shape) = 0;
  virtual Twin batch_norm(Lines lines, float momentum, float epsilon, bool frozen) = 0;
  virtual Twin conv2d(const WindowGrid& grid, int64_t filters) = 0;
  virtual Twin dropout(const Stream& stream, uint32_t threshold, float scale, int64_t size) = 0;
  virtual Twin embedding(Lines output, int64_t vocabulary, int64_t positions) = 0;
  virtual Twin layer_norm(Lines lines, float epsilon) = 0;
  virtual Twin pad(Lines image, Lines padded) = 0;
  virtual Twin pool(const WindowGrid& grid, bool maximum) = 0;
  virtual Twin softmax(Lines lines) = 0;
};

}  // namespace trainback
