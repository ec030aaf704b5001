// A run file's [model]: the graph of its layers, its loss, and what they ask of the data.
#pragma once

#include <memory>
#include <optional>

#include "engine/data/pipeline.h"
#include "engine/layers/layer.h"
#include "engine/model/loss.h"
#include "engine/parallel/shared_model.h"

namespace trainback {

// Sums over the items of a batch.
struct Score {
  double loss = 0;
  int64_t hits = 0;
  int64_t items = 0;

  Score& operator+=(const Score& other);
  double mean_loss() const { return items == 0 ? loss : loss / static_cast<double>(items); }
  double accuracy() const { return static_cast<double>(hits) / static_cast<double>(items); }
};

class Model {
 public:
  struct Options {
    uint64_t seed = 0;
    int64_t shards = 1;
    std::vector<LayerType> extra_layers;
  };

  // Takes its shapes from `training`, which must not have been started.
  Model(const Settings& settings, Pipeline& training, Compute& compute, const Options& options);

  // Starts a pipeline so that its batches fit: the input and the target, as checked floats.
  void attach(Pipeline& pipeline) const;

  // Fails on `listing` if an attached pipeline's usual record is not like the training data's.
  void require_same_fields(Pipeline& pipeline, const Settings& listing) const;

  // For a new run. Fails if the input's padding would reach the results at its real positions.
  void require_padding_unseen(const Settings& settings) const;

  // With a split, a pass computes this process's shards, and gets the rest from the others.
  void share(const ShardSplit* split);
  int64_t shards() const { return shards_; }

  Score evaluate(const Batch& batch);

  // Also leaves the gradient of the mean loss in gradients(), and moves the random streams on.
  // `watch` is shown the output of each shard in turn.
  using Watch = std::function<void(std::span<const float>)>;
  Score differentiate(const Batch& batch, Watch watch = {});

  std::span<float> gradients() const { return {gradients_.front().get(), graph_.weights().size()}; }
  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }
  const Loss& loss() const { return loss_; }
  const Shape& output_shape() const { return output_.shape; }

 private:
  void run_shard(const Batch& batch, int64_t shard, float* gradients);
  void show_loss(const Batch& batch, int64_t first, int64_t rows) const;
  const float* rows_of(const Batch& batch, size_t field, int64_t first, int64_t rows);
  Score score(const Batch& batch);
  void sum_shards(const Batch& batch, Stretch shards, size_t level);

  Compute& compute_;
  int64_t shards_;
  std::vector<FieldSpec> fields_;  // The input, then the target.
  bool hides_padding_;  // The input has padding, and the run file does not let layers see it.
  Graph graph_;
  Value output_;
  Loss loss_;
  std::vector<Array<float>> gradients_;  // One for each level of the shards' tree.
  Array<float> losses_;
  Array<float> hits_;
  std::array<Array<float>, 2> uploaded_;  // With a device: one shard's rows of each field.
  std::vector<float> downloaded_;
  Watch watch_;
  std::unique_ptr<SharedModel> shared_;
};

}  // namespace trainback
