// What the processes of a team tell each other so that each ends a pass as one process would.
#pragma once

#include "engine/graph/graph.h"
#include "engine/parallel/gradient_exchange.h"

namespace trainback {

class SharedModel {
 public:
  SharedModel(const ShardSplit& split, Compute& compute, Graph& graph, std::span<float> gradients)
      : split_(split), compute_(compute), graph_(graph), channel_(split, compute, gradients) {}

  Stretch own_shards() const { return split_.shards_of(split_.team.rank()); }

  // As GradientExchange::sum(). The running statistics wait for gather().
  void sum_gradients(const std::function<void(Stretch)>& sum_shards);

  // Fills in the other processes' rows of each array, and updates the running statistics with
  // every shard's, in order.
  void gather(int64_t rows, int64_t items_per_row, std::initializer_list<float*> arrays);

 private:
  uint64_t hash_of_running() const;

  ShardSplit split_;
  Compute& compute_;
  Graph& graph_;
  GradientExchange channel_;
  std::vector<Compute::Blend> blends_;
};

}  // namespace trainback
