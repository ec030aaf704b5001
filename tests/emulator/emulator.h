// A GPU on the host, for engine/cuda's own source. It is as unkind as CUDA allows a real one to be,
// and turns what would be undefined into an error: docs/cuda.md has the list.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

namespace trainback::emulator {

struct Triple {
  unsigned x;
  unsigned y;
  unsigned z;

  constexpr Triple(unsigned across = 1, unsigned down = 1, unsigned deep = 1)
      : x(across), y(down), z(deep) {}
  uint64_t volume() const { return uint64_t{x} * y * z; }
};

// Of the thread that is running. There is only ever one.
struct Position {
  Triple thread;
  Triple block;
  Triple block_size;
  Triple grid_size;
  int number = 0;            // Within the block.
  uint64_t phase = 0;        // Moves on at each barrier and each new block.
  uint64_t first_phase = 0;  // Of this block.
};
inline constinit Position position;

struct Launch {
  Triple grid;
  Triple block;
  std::function<void()> thread;
  std::vector<uintptr_t> words;  // Of the parameters, any of which may be a pointer.

  // Padding may hold anything, so a compiler that cannot clear it goes without this check.
  template <class Parameter>
  void show([[maybe_unused]] Parameter& parameter) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&parameter);
    for (size_t at = 0; at + sizeof(uintptr_t) <= sizeof parameter; at += sizeof(uintptr_t))
      std::memcpy(&words.emplace_back(), reinterpret_cast<char*>(&parameter) + at, sizeof words[0]);
#endif
  }
};

cudaError_t enqueue(Launch launch, cudaStream_t stream);

// For kernels. `line` tells one place in the source from another.
void barrier(int line);
float shuffle(unsigned members, float value, int source_lane, int line);
void fault(const char* what);  // The kernel runs on, and the next wait for it fails.

// Returns the first fault, or nothing. Blocks and threads go in another order each time.
std::string run_grid(const Launch& launch);

// What the emulator pretends to be. Tests change it.
struct Machine {
  int driver_version = CUDART_VERSION;
  int gpus = 1;
  int capability = 75;
  int processors = 2;
  size_t memory = size_t{8} << 30;
  int64_t calls_before_failure = -1;  // Of those that do not free something.
};
inline Machine machine;

int64_t live_objects();  // Allocations, streams and events.
void forget_fault();     // On a real GPU, that takes a new process.

}  // namespace trainback::emulator
