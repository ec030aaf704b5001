// A run file's [optimizer]: SGD, Adam or AdamW over all trainable weights as one array, with the
// schedule, clipping and the average of the weights.
#pragma once

#include <optional>

#include "engine/graph/graph.h"
#include "engine/train/schedule.h"
#include "snapshot/state/failure.h"

namespace trainback {

class Optimizer {
 public:
  // Laid out like the graph's weights.
  struct Slot {
    std::string name;  // PyTorch's.
    LendableArray array;
  };
  static constexpr std::string_view kAverage = "average";

  Optimizer(const Settings& settings, Graph& graph, Compute& compute,
            const std::function<int64_t()>& total_steps);

  void initialize();  // Once the graph has its first weights.

  // Returns a failure if a gradient or an updated weight is not finite. The state is then spoiled.
  std::optional<Failure> step(std::span<const float> gradients);

  uint64_t weights_hash() const;  // As the last step left them.
  const std::string& type() const { return type_; }
  int64_t steps() const { return steps_; }
  const std::vector<Slot>& slots() const { return slots_; }

  void save(State& state, PendingCopies* late = nullptr) const;
  void restore(const State& state);

 private:
  using Piece = WeightPiece;

  void read_rule(const Settings& settings);
  size_t add_slot(std::string_view name);
  float* values_of(std::optional<size_t> slot, int64_t at = 0) const;  // Null for none.
  double gradient_norm(std::span<const float> gradients);
  Update next_update() const;
  void apply(const Update& update, std::span<const float> gradients);
  Failure find_non_finite(std::span<const float> gradients) const;

  template <class Body>
  void for_each_piece(const Body& body);
  template <class Visit>
  void for_each_entry(const Visit& visit) const;

  Graph& graph_;
  Compute& compute_;
  std::string type_;
  double rate_ = 0;
  double weight_decay_ = 0;
  double beta1_ = 0;
  double beta2_ = 0;
  Update fixed_{};  // What is the same at every step.
  std::optional<double> clip_norm_;
  float average_share_ = 0;
  std::optional<Schedule> schedule_;

  int64_t steps_ = 0;
  std::vector<Slot> slots_;
  std::optional<size_t> first_;  // Adam's first moment, or SGD's velocity.
  std::optional<size_t> second_;
  std::optional<size_t> average_;
  std::vector<Piece> pieces_;
};

}  // namespace trainback
