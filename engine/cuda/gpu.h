// One GPU. gpu.cc has its memory and its streams, and the .cu files have the rest.
#pragma once

#include <vector>

#include "engine/cuda/handles.h"
#include "engine/kernels/device.h"

namespace trainback::cuda {

// A grid's size along x. Throws if there cannot be so many blocks.
unsigned grid_size(int64_t blocks);

class Gpu final : public Device {
 public:
  explicit Gpu(const cudaDeviceProp& properties);
  ~Gpu() override;

  std::string name() const override { return name_; }
  void* allocate(size_t bytes) override;
  void release(void* memory) noexcept override;
  void upload(const void* from, void* to, size_t bytes) override;
  void download(const void* from, void* to, size_t bytes) override;
  std::shared_ptr<const Export> start_export(std::span<const float> values) override;
  void await_exports() override;
  void zero(float* values, int64_t n) override;
  void copy(const float* from, float* to, int64_t n) override;

  void add(const float* a, const float* b, float* y, int64_t n) override;
  void matmul(const Product& product) override;
  void loss(LossKind kind, Lines items, float count, const LossArrays& arrays) override;
  void measure_gradient(std::span<const float> gradient, std::span<WeightPiece> pieces) override;
  void update(const Update& update, const UpdateArrays& arrays,
              std::span<WeightPiece> pieces) override;

  Twin activation(Function function, int64_t size) override;
  Twin attention(const AttentionShape& shape) override;
  Twin batch_norm(Lines lines, float momentum, float epsilon, bool frozen) override;
  Twin conv2d(const WindowGrid& grid, int64_t filters) override;
  Twin dropout(const Stream& stream, uint32_t threshold, float scale, int64_t size) override;
  Twin embedding(Lines output, int64_t vocabulary, int64_t positions) override;
  Twin layer_norm(Lines lines, float epsilon) override;
  Twin pad(Lines image, Lines padded) override;
  Twin pool(const WindowGrid& grid, bool maximum) override;
  Twin softmax(Lines lines) override;

  cudaStream_t stream() const { return work_.get(); }
  int64_t processors() const { return processors_; }

  // Memory that holds nothing from one operation to the next. Operations ask for it as they are
  // planned, so that it has stopped growing before the first step.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(scratch_of(count * sizeof(T)));
  }

 private:
  class PinnedExport;

  void hand_over(cudaStream_t from, cudaStream_t to);  // What `to` does next waits for `from`.
  void* scratch_of(size_t bytes);
  int64_t group_sum_floats() const { return processors_ << 16; }

  std::string name_;
  int64_t processors_;
  Owned<cudaStream_t> work_;
  Owned<cudaStream_t> copies_;
  Owned<cudaEvent_t> handover_;
  std::array<Pinned, 2> stages_;
  size_t next_stage_ = 0;
  std::vector<std::shared_ptr<PinnedExport>> exports_;  // Kept, since pinning is slow.
  bool exporting_ = false;
  Array<float> group_sums_;  // For the groups of a product that are worked out side by side.
  Array<std::byte> scratch_;
  size_t scratch_bytes_ = 0;
};

}  // namespace trainback::cuda
