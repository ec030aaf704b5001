// Compares two runs, or two states.
#pragma once

#include <variant>

#include "debug/runners/runner.h"
#include "debug/search/bisection.h"

namespace trainback::debug {

struct BisectOptions {
  Path a;  // A run or a bundle.
  Path b;
  RunnerOptions runner;  // For both.
};

// Finds the first state at which the runs differ. Throws if they have no state in common.
BisectResult bisect(const BisectOptions& options);

struct DiffOptions {
  Path a;  // A run, a bundle, or a snapshot file.
  Path b;
  std::optional<int64_t> step;  // By default, that of a snapshot file.
  RunnerOptions runner;
};

struct StateDiff {
  int64_t step_a = 0;
  int64_t step_b = 0;
  std::optional<Hash128> digest;  // Set if the states are equal.
  std::vector<EntryDifference> differences;
};

// With two runs and no step, the states to compare are found by bisecting.
using DiffResult = std::variant<StateDiff, BisectResult>;

DiffResult diff(const DiffOptions& options);

}  // namespace trainback::debug
