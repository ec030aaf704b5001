// A probe that finds the first operation to make a NaN or an infinity.
#pragma once

#include "replay/probes/probe_request.h"

namespace trainback {

// The steps before a NaN loss in which its cause is looked for. Accumulated gradients reach the
// weights some steps after they went bad.
inline constexpr int64_t kStepsTracedBack = 16;

class NonFiniteProbe : public Probe {
 public:
  bool wants(Phase /*phase*/) const override { return !found_ || !from_finite_; }
  void see(const SeenOperation& operation) override;

  // For a client that has traced the failure to this operation of an earlier or the present step.
  // It replaces what was found, unless it only passed on a value that came with the data.
  void take_cause(int64_t step, const SeenOperation& operation);

  // Call after each step, with its batch.
  void end(int64_t step, const std::vector<RecordOrigin>& batch);

  // The first operation to make such a value from finite inputs. If the state already held one, the
  // first operation to pass it on.
  const std::optional<Explanation>& found() const { return found_; }

 private:
  bool see_hidden_batch(const SeenOperation& operation);

  std::optional<Explanation> found_;
  bool from_finite_ = false;
  bool in_this_step_ = false;
  std::optional<int64_t> step_of_cause_;
  bool has_seen_data_ = false;  // In this step.
};

// Whether the value came with a batch that is known only as the model's input.
bool is_in_model_input(const Explanation& explanation);

std::string_view name_of(Phase phase);

// Replaces the failure's place and message with those of the explanation.
void refine(Failure& failure, const Explanation& explanation);

// Whether the operation was given a value that was not finite already.
bool is_passed_on(const Explanation& explanation);

}  // namespace trainback
