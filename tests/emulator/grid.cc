// Runs a grid one block at a time, and a block one thread at a time, each as far as it can go.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <utility>

#include "engine/kernels/float_mode.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/fiber.h"

namespace trainback::emulator {
namespace {

constexpr int kWarp = 32;

struct Thread {
  enum class State : uint8_t { kReady, kAtBarrier, kAtShuffle, kDone };

  Fiber fiber;
  Triple index;
  State state = State::kDone;
  int line = 0;
  unsigned members = 0;  // These are for a shuffle.
  int source_lane = 0;
  float offered = 0;
  float received = 0;
};
using State = Thread::State;

std::vector<Thread*>& threads() {
  static auto* all = new std::vector<Thread*>();  // Kept for good: their bodies never return.
  return *all;
}

Thread* running = nullptr;
const Launch* current = nullptr;
std::string first_fault;

void wait(State state, int line) {
  running->state = state;
  running->line = line;
  Fiber::yield();
}

[[noreturn]] void thread_body() {
  while (true) {
    current->thread();
    wait(State::kDone, 0);
  }
}

Triple index_in(Triple size, uint64_t number) {
  return Triple(number % size.x, number / size.x % size.y, number / size.x / size.y);
}

// Up, down or shuffled, in turn.
std::vector<int> next_order(uint64_t count) {
  static std::minstd_rand random;
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  const auto choice = random() % 3;
  if (choice == 1) std::ranges::reverse(order);
  if (choice == 2) std::shuffle(order.begin(), order.end(), random);
  return order;
}

// Lets the lanes that `first` names go on, if they have all come to the same shuffle.
bool exchange(std::span<Thread*> warp, const Thread& first) {
  const auto named = [&](int lane) { return (first.members >> lane & 1) != 0; };
  for (int lane = 0; lane < kWarp; ++lane) {
    if (!named(lane)) continue;
    if (lane >= std::ssize(warp)) return false;
    const Thread& other = *warp[lane];
    if (other.state != State::kAtShuffle || other.members != first.members ||
        other.line != first.line)
      return false;
  }
  for (int lane = 0; lane < std::ssize(warp); ++lane) {
    if (!named(lane)) continue;
    warp[lane]->received = warp[warp[lane]->source_lane]->offered;
    warp[lane]->state = State::kReady;
  }
  return true;
}

// When no thread can run. Returns false once all are done.
bool release(std::span<Thread*> block) {
  bool shuffled = false;
  for (size_t i = 0; i < block.size(); ++i) {
    if (block[i]->state != State::kAtShuffle) continue;
    const std::span<Thread*> from_warp = block.subspan(i / kWarp * kWarp);
    shuffled |= exchange(from_warp.first(std::min<size_t>(kWarp, from_warp.size())), *block[i]);
  }
  if (shuffled) return true;
  const Thread& first = *block.front();
  const bool together = std::ranges::all_of(block, [&](const Thread* thread) {
    return thread->state == first.state && thread->line == first.line;
  });
  if (together && first.state == State::kDone) return false;
  if (std::ranges::count(block, State::kAtShuffle, &Thread::state) > 0) {
    fault("a shuffle waits for a lane that does not come to it");
  } else if (!together) {
    fault("not all threads of a block come to the same barrier");
  }
  ++position.phase;
  for (Thread* thread : block) {
    if (thread->state != State::kDone) thread->state = State::kReady;
  }
  return true;
}

void run_block(std::span<Thread*> block) {
  position.first_phase = ++position.phase;
  for (Thread* thread : block) thread->state = State::kReady;
  const std::vector<int> order = next_order(block.size());
  do {
    for (const int number : order) {
      running = block[number];
      if (running->state != State::kReady) continue;
      position.thread = running->index;
      position.number = number;
      running->fiber.resume();
    }
  } while (release(block));
}

}  // namespace

void fault(const char* what) {
  if (!first_fault.empty()) return;
  first_fault = fmt::format("{}, in block ({}, {}, {})", what, position.block.x, position.block.y,
                            position.block.z);
}

void barrier(int line) { wait(State::kAtBarrier, line); }

float shuffle(unsigned members, float value, int source_lane, int line) {
  if ((members >> position.number % kWarp & members >> source_lane & 1) == 0) {
    fault("a shuffle's mask lacks its own lane or the one that it reads");
    return value;
  }
  running->members = members;
  running->source_lane = source_lane;
  running->offered = value;
  wait(State::kAtShuffle, line);
  return running->received;
}

std::string run_grid(const Launch& launch) {
  const StandardFloatMode mode;  // A GPU's does not follow the host's.
  current = &launch;
  position.grid_size = launch.grid;
  position.block_size = launch.block;
  while (threads().size() < launch.block.volume())
    threads().push_back(new Thread{{thread_body, static_cast<int>(threads().size())}});
  const std::span<Thread*> block(threads().data(), launch.block.volume());
  for (size_t i = 0; i < block.size(); ++i) block[i]->index = index_in(launch.block, i);
  for (const int number : next_order(launch.grid.volume())) {
    position.block = index_in(launch.grid, number);
    run_block(block);
    if (!first_fault.empty()) break;
  }
  return std::exchange(first_fault, {});
}

}  // namespace trainback::emulator
