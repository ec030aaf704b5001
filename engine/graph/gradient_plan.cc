#include "engine/graph/gradient_plan.h"

#include <algorithm>

namespace trainback {
namespace {

// A gradient may be changed only once the others in its buffer have been read.
bool can_join(const GradientPlan::Life& held, const GradientPlan::Life& life,
              GradientSharing sharing) {
  if (life.added_to <= held.last) return false;
  if (sharing == GradientSharing::kInPlace) return held.last == life.first;
  return held.added_to < life.first || life.last < held.added_to;
}

}  // namespace

void GradientPlan::add(float** gradient, int64_t floats, Life life, GradientSharing sharing,
                       float** output) {
  if (sharing != GradientSharing::kNone) {
    const size_t number = buffer_of_.at(output);
    Buffer& buffer = buffers_[number];
    if (buffer.floats == floats && can_join(buffer.life, life, sharing)) {
      buffer.life.last = std::max(buffer.life.last, life.last);
      if (life.added_to != kNever) buffer.life.added_to = life.added_to;
      buffer.users.push_back(gradient);
      buffer_of_[gradient] = number;
      return;
    }
  }
  buffer_of_[gradient] = buffers_.size();
  buffers_.push_back({floats, life, {gradient}});
}

}  // namespace trainback
