// The emulator is all that checks the kernels, so each kind of mistake must make it fail.
#include <unistd.h>

#include <cmath>
#include <set>

#include "engine/cuda/cuda.h"
#include "engine/cuda/launch.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

struct Emulated {
  std::unique_ptr<Device> device = open_cuda();
  cuda::Gpu& gpu = static_cast<cuda::Gpu&>(*device);
  Array<float> out = gpu.array<float>(64);

  std::array<float, 64> result() {
    std::array<float, 64> values{};
    gpu.download(out.get(), values.data(), sizeof values);
    return values;
  }

  std::string error_in(void (*kernel)(float*), dim3 grid = 2, dim3 block = 64) {
    std::string error = error_of([&] {
      cuda::launch(gpu, kernel, grid, block, out.get());
      result();
    });
    emulator::forget_fault();
    return error;
  }
};

enum class Mistake : uint8_t { kNone, kNoBarrier, kNoSecondBarrier, kUnwritten, kOutOfBounds };

template <Mistake M>
__global__ void reverse(float* out) {
  __shared__ SharedArray<float, 64> shared;
  if (M != Mistake::kUnwritten || threadIdx.x != 7)
    shared[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (M != Mistake::kNoBarrier) __syncthreads();
  out[threadIdx.x] = shared[(M == Mistake::kOutOfBounds ? 64 : 63) - threadIdx.x];
  if (M != Mistake::kNoSecondBarrier) __syncthreads();
  shared[threadIdx.x] = 0;
}

TEST_CASE_FIXTURE(Emulated, "a misuse of shared memory is an error") {
  CHECK(error_in(reverse<Mistake::kNone>) == "no error");
  CHECK(result()[3] == 60);
  CHECK_HAS(error_in(reverse<Mistake::kNoBarrier>), "shared memory is read");
  CHECK_HAS(error_in(reverse<Mistake::kNoSecondBarrier>), "with no barrier");
  CHECK_HAS(error_in(reverse<Mistake::kUnwritten>), "read before it is written");
  CHECK_HAS(error_in(reverse<Mistake::kOutOfBounds>), "out of bounds");
  const auto all_write_one_place = [](float*) {
    __shared__ SharedArray<float, 1> shared;
    shared[0] = 1;
  };
  CHECK_HAS(error_in(all_write_one_place), "written with no barrier");
  const auto left_by_another_block = [](float* to) {
    __shared__ SharedArray<float, 1> shared;
    static bool first = true;
    if (std::exchange(first, false)) shared[0] = 1;
    to[0] = shared[0];
  };
  CHECK_HAS(error_in(left_by_another_block, 2, 1), "read before it is written");
}

TEST_CASE_FIXTURE(Emulated, "a barrier or a shuffle that only some threads reach is an error") {
  CHECK_HAS(error_in([](float*) {
              if (threadIdx.x != 5) __syncthreads();
            }),
            "the same barrier");
  const auto two_barriers = [](float*) {
    if (threadIdx.x < 32) return __syncthreads();
    __syncthreads();
  };
  CHECK_HAS(error_in(two_barriers), "the same barrier");
  CHECK_HAS(error_in([](float*) {
              if (threadIdx.x != 5) __shfl_sync(~0U, 1, 0, 32);
            }),
            "a lane that does not come");
  CHECK_HAS(error_in([](float*) { __shfl_sync(0xFFFF, 1, 0, 16); }), "mask lacks its own lane");
  const auto shift = [](float* to) {
    to[threadIdx.x] = __shfl_down_sync(~0U, static_cast<float>(threadIdx.x), 4, 16);
  };
  CHECK(error_in(shift) == "no error");
  CHECK(result()[43] == 47);
  CHECK(result()[44] == 44);
}

TEST_CASE_FIXTURE(Emulated, "threads and blocks that race in global memory give varying results") {
  const auto race = [](float* to) { to[0] = static_cast<float>(threadIdx.x + blockIdx.x); };
  for (const unsigned blocks : {1, 8}) {
    std::set<float> winners;
    for (int i = 0; i < 40; ++i) {
      REQUIRE(error_in(race, blocks, 8 / blocks) == "no error");
      winners.insert(result()[0]);
    }
    CHECK(winners.size() > 2);
  }
}

TEST_CASE_FIXTURE(Emulated, "a launch beyond CUDA's limits is an error") {
  const auto nothing = [](float*) {};
  CHECK_HAS(error_in(nothing, 1, {64, 17}), "block's size");
  CHECK_HAS(error_in(nothing, 1, {1, 1, 65}), "block's size");
  CHECK_HAS(error_in(nothing, 0), "grid's size");
  CHECK_HAS(error_in(nothing, {1, 65536}), "grid's size");
}

TEST_CASE_FIXTURE(Emulated, "the host's memory and the device's are kept apart") {
  std::vector<float> host(64);
#if __has_builtin(__builtin_clear_padding)
  CHECK_HAS(error_of([&] { gpu.add(out.get(), host.data(), out.get(), 64); }), "host's memory");
  CHECK_HAS(error_of([&] { cuda::spread(gpu, 1, [this](int64_t) { out.get()[0] = 0; }); }),
            "host's memory");
#endif
  CHECK_HAS(error_of([&] { gpu.copy(host.data(), out.get(), 64); }), "not within device memory");
  CHECK_HAS(error_of([&] { gpu.zero(out.get(), 65); }), "not within device memory");
  CHECK(std::isnan(result()[0]));

  // The system reports what would be a segmentation fault here.
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  CHECK(::write(ends[1], host.data(), 4) == 4);
  CHECK(::write(ends[1], out.get(), 4) == -1);
  for (const int end : ends) ::close(end);
}

TEST_CASE_FIXTURE(Emulated, "a copy is done only when it is waited for, and in its own stream") {
  const cuda::Pinned pinned(sizeof(float));
  const auto other = cuda::make_stream();
  float& value = *reinterpret_cast<float*>(pinned.data());
  value = 1;
  pinned.send(out.get(), sizeof(float), gpu.stream());
  value = 2;
  CHECK(result()[0] == 2);

  gpu.zero(out.get(), 1);
  pinned.receive(out.get(), sizeof(float), other.get());
  CHECK(std::isnan(value));
  pinned.wait();
  CHECK(value == 2);
  CHECK(result()[0] == 0);
}

}  // namespace
}  // namespace trainback::testing
