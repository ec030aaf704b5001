// Sums a team's gradients in the shards' fixed tree. Each process sums the subtrees that lie within
// its own shards, and is sent one slice of every subtree. It finishes the tree for that slice and
// sends it to all: a reduce-scatter and an all-gather, with the arithmetic in our own order.
#pragma once

#include <functional>
#include <vector>

#include "engine/kernels/compute.h"
#include "engine/parallel/shard_split.h"

namespace trainback {

class GradientExchange {
 public:
  GradientExchange(const ShardSplit& split, Compute& compute, std::span<float> gradients);

  // sum_shards(stretch) must leave the sum of those shards in `gradients`. The total ends up there.
  void sum(const std::function<void(Stretch)>& sum_shards);

 private:
  struct Subtree {
    Stretch shards;
    int rank;
    // The whole sum if it is this process's, and otherwise this process's slice of it.
    Allocation<float> memory;
    float* values;
  };

  void list_subtrees(Stretch shards);
  Stretch slice_of(int rank) const;
  float* finish_tree(Stretch shards, size_t& next);

  ShardSplit split_;
  Compute& compute_;
  std::span<float> gradients_;
  std::vector<Subtree> subtrees_;  // In the order of their shards.
};

}  // namespace trainback
