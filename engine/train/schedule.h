// What the learning rate is multiplied by at each step.
#pragma once

#include <functional>

#include "engine/config/settings.h"

namespace trainback {

class Schedule {
 public:
  // `total_steps` may be slow, and is called only if the schedule spans the run.
  Schedule(const Settings& optimizer, const std::function<int64_t()>& total_steps);

  double factor(int64_t step) const;

 private:
  enum class Kind : uint8_t { kConstant, kStep, kLinear, kCosine };

  Kind kind_ = Kind::kConstant;
  int64_t warmup_ = 0;
  int64_t span_ = 1;   // Steps to the end of the run, or between drops.
  double target_ = 0;  // The factor at the end, or that of each drop.
};

}  // namespace trainback
