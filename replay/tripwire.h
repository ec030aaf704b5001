// A probe that finds the first operation to make a NaN or an infinity.
#pragma once

#include "replay/inquiry.h"

namespace trainback {

class Tripwire : public Probe {
 public:
  bool wants(Phase /*phase*/) const override { return !found_ || !from_finite_; }
  void see(const SeenOperation& operation) override;

  // Call after each step, with its batch.
  void end(int64_t step, const std::vector<RecordOrigin>& batch);

  // The first that did so from finite inputs. If the state came with one, the first to pass it on.
  const std::optional<Explanation>& found() const { return found_; }

 private:
  std::optional<Explanation> found_;
  bool from_finite_ = false;
  bool in_this_step_ = false;
};

std::string_view name_of(Phase phase);

// Gives a failure the place and the words of its explanation.
void refine(Failure& failure, const Explanation& explanation);

}  // namespace trainback
