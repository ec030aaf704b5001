#include "engine/train/schedule.h"

#include <algorithm>
#include <array>

#include "engine/kernels/double_math.h"

namespace trainback {

Schedule::Schedule(const Settings& optimizer, const std::function<int64_t()>& total_steps) {
  if (!optimizer.has("schedule")) return;
  constexpr std::array<std::string_view, 4> kNames{"constant", "step", "linear", "cosine"};
  const auto [type, options] = optimizer.variant("schedule", kNames);
  if (type == "constant") {
    options.allow({"warmup"});
  } else if (type == "step") {
    options.allow({"warmup", "every", "factor"});
    kind_ = Kind::kStep;
  } else {
    options.allow({"warmup", "final"});
    kind_ = type == "linear" ? Kind::kLinear : Kind::kCosine;
  }
  warmup_ = options.integer("warmup", {0}, 0);
  if (kind_ == Kind::kStep) {
    span_ = options.integer("every", {1});
    target_ = options.number("factor", kFraction, 0.1);
  } else if (kind_ != Kind::kConstant) {
    span_ = std::max<int64_t>(1, total_steps() - warmup_);
    target_ = options.number("final", kFraction, 0);
  }
}

double Schedule::factor(int64_t step) const {
  if (step < warmup_) return static_cast<double>(step + 1) / static_cast<double>(warmup_);
  if (kind_ == Kind::kConstant) return 1;
  if (kind_ == Kind::kStep) return integer_power(target_, step / span_);
  const double done =
      static_cast<double>(std::min(step - warmup_, span_)) / static_cast<double>(span_);
  const double left = kind_ == Kind::kLinear ? 1 - done : (1 + cos_pi(done)) / 2;
  return target_ + (1 - target_) * left;
}

}  // namespace trainback
