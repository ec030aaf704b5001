// Starting kernels. All go to one stream, so each sees what those before it wrote.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "engine/cuda/gpu.h"

namespace trainback::cuda {

#ifdef __CUDACC__
// The emulator has a type of this name that checks each access.
template <class T, int N>
using SharedArray = T[N];
#endif

inline constexpr int kBlockThreads = 256;

template <class... Parameters>
void launch(const Gpu& gpu, void (*kernel)(Parameters...), dim3 grid, dim3 block,
            std::type_identity_t<Parameters>... parameters) {
  void* addresses[] = {&parameters...};
  check(cudaLaunchKernel(kernel, grid, block, addresses, 0, gpu.stream()), "starting a kernel");
}

// Items go along a block's y and the grid's x. The lanes of one item go along a block's x and the
// grid's y.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads) run_items(int64_t items, Body body) {
  for (int64_t item = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; item < items;
       item += int64_t{gridDim.x} * blockDim.y) {
    body(item);
  }
}

// Calls body(item) on up to `width` lanes for each item, which share out each for_each() in it.
// Position i of every for_each goes to the same lane.
template <class Body>
void for_each_item(const Gpu& gpu, int64_t items, int64_t width, const Body& body) {
  if (items == 0 || width == 0) return;
  int64_t lanes = 1;
  while (lanes < width && lanes < kBlockThreads) lanes *= 2;
  const int64_t side_by_side = kBlockThreads / lanes;
  const int64_t enough = std::min<int64_t>(32 * gpu.processors(), 65535);  // Then threads loop.
  const int64_t across = std::min(divide_up(width, lanes), enough);
  const int64_t down = std::min(divide_up(items, side_by_side), divide_up(enough, across));
  launch(gpu, run_items<Body>, dim3(down, across), dim3(lanes, side_by_side), items, body);
}

// For one array of n elements.
template <class Body>
void spread(const Gpu& gpu, int64_t n, const Body& body) {
  for_each_item(gpu, 1, n, body);
}

// With exactly kSumLanes lanes for each line, as fold() needs.
template <class Body>
void for_each_line(const Gpu& gpu, int64_t lines, const Body& body) {
  for_each_item(gpu, lines, kSumLanes, body);
}

}  // namespace trainback::cuda
