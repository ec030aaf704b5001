#include "engine/cuda/gpu.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <utility>

#include "base/error.h"
#include "engine/cuda/cuda.h"

namespace trainback::cuda {
namespace {

constexpr size_t kStageBytes = size_t{1} << 20;
constexpr int kOldestCapability = 75;

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

[[noreturn]] void refuse(const std::string& reason) {
  throw Error("--device cuda: {}; --device cpu gives the same bits", reason);
}

cudaDeviceProp find_gpu() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "looking for the driver");
  if (driver == 0) refuse("this machine has no NVIDIA driver (libcuda.so.1), and so no GPU to use");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    refuse(fmt::format("the NVIDIA driver is for CUDA {}, and this build needs one for {}",
                       version_text(driver), version_text(CUDART_VERSION)));
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
    refuse("the NVIDIA driver shows no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  if (status != cudaSuccess)
    refuse(fmt::format("the NVIDIA driver cannot be used: {}", cudaGetErrorString(status)));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "asking about the GPU");
  if (10 * properties.major + properties.minor < kOldestCapability) {
    refuse(fmt::format("the GPU, {}, has compute capability {}.{}, and 7.5 is needed",
                       &properties.name[0], properties.major, properties.minor));
  }
  return properties;
}

}  // namespace

unsigned grid_size(int64_t blocks) {
  if (blocks > std::numeric_limits<int32_t>::max())
    throw Error("a layer is too large for one CUDA grid; raise `shards` to split the batch");
  return static_cast<unsigned>(blocks);
}

class Gpu::PinnedExport : public Export {
 public:
  explicit PinnedExport(size_t bytes) : pinned(bytes) {}

  const float* values() const override { return reinterpret_cast<const float*>(pinned.data()); }
  void wait() const override { pinned.wait(); }

  Pinned pinned;
  std::atomic<bool> in_use = false;
};

Gpu::Gpu(const cudaDeviceProp& properties)
    : name_(properties.name),
      processors_(properties.multiProcessorCount),
      work_(make_stream()),
      copies_(make_stream()),
      handover_(make_event()),
      stages_{Pinned(kStageBytes), Pinned(kStageBytes)} {
  group_sums_ = array<float>(group_sum_floats());
}

Gpu::~Gpu() {
  warn(cudaStreamSynchronize(work_.get()), "finishing its work");
  warn(cudaStreamSynchronize(copies_.get()), "finishing its copies");
  scratch_.reset();
  group_sums_.reset();
}

void* Gpu::allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    size_t unused = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&unused, &total), "asking about the GPU's memory");
    throw Error(
        "the model needs {} MiB more of the GPU's memory, and {} has {} MiB free of {}; more "
        "`shards` make the activations smaller",
        bytes >> 20, name_, unused >> 20, total >> 20);
  }
  check(status, "allocating memory");
  return memory;
}

// cudaFree waits for the work that is queued.
void Gpu::release(void* memory) noexcept { warn(cudaFree(memory), "freeing memory"); }

void* Gpu::scratch_of(size_t bytes) {
  if (bytes > scratch_bytes_) {
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = array<std::byte>(static_cast<int64_t>(bytes));
    scratch_bytes_ = bytes;
  }
  return scratch_.get();
}

void Gpu::upload(const void* from, void* to, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kStageBytes) {
    const Pinned& stage = stages_[next_stage_++ % stages_.size()];
    const size_t count = std::min(kStageBytes, bytes - at);
    stage.wait();
    std::memcpy(stage.data(), static_cast<const std::byte*>(from) + at, count);
    stage.send(static_cast<std::byte*>(to) + at, count, stream());
  }
}

// One buffer fills while the host empties the other.
void Gpu::download(const void* from, void* to, size_t bytes) {
  const auto stage_at = [&](size_t at) -> const Pinned& {
    return stages_[at / kStageBytes % stages_.size()];
  };
  const auto fill = [&](size_t at) {
    if (at >= bytes) return;
    stage_at(at).wait();
    stage_at(at).receive(static_cast<const std::byte*>(from) + at,
                         std::min(kStageBytes, bytes - at), stream());
  };
  fill(0);
  for (size_t at = 0; at < bytes; at += kStageBytes) {
    fill(at + kStageBytes);
    stage_at(at).wait();
    std::memcpy(static_cast<std::byte*>(to) + at, stage_at(at).data(),
                std::min(kStageBytes, bytes - at));
  }
}

void Gpu::hand_over(cudaStream_t from, cudaStream_t to) {
  check(cudaEventRecord(handover_.get(), from), "ordering its streams");
  check(cudaStreamWaitEvent(to, handover_.get(), 0), "ordering its streams");
}

std::shared_ptr<const Export> Gpu::start_export(std::span<const float> values) {
  const auto found = std::ranges::find_if(exports_, [&](const auto& kept) {
    return !kept->in_use && kept->pinned.size() == values.size_bytes();
  });
  const std::shared_ptr<PinnedExport> buffer =
      found != exports_.end()
          ? *found
          : exports_.emplace_back(std::make_shared<PinnedExport>(values.size_bytes()));
  buffer->wait();  // Its last user may not have.
  hand_over(stream(), copies_.get());
  exporting_ = true;
  buffer->pinned.receive(values.data(), values.size_bytes(), copies_.get());
  buffer->in_use = true;
  return {buffer.get(), [buffer](const Export*) { buffer->in_use = false; }};
}

void Gpu::await_exports() {
  if (std::exchange(exporting_, false)) hand_over(copies_.get(), stream());
}

void Gpu::zero(float* values, int64_t n) {
  if (n > 0) check(cudaMemsetAsync(values, 0, n * sizeof(float), stream()), "zeroing memory");
}

void Gpu::copy(const float* from, float* to, int64_t n) {
  if (n == 0) return;
  check(cudaMemcpyAsync(to, from, n * sizeof(float), cudaMemcpyDeviceToDevice, stream()),
        "copying on the GPU");
}

}  // namespace trainback::cuda

std::unique_ptr<trainback::Device> trainback::open_cuda() {
  return std::make_unique<cuda::Gpu>(cuda::find_gpu());
}
