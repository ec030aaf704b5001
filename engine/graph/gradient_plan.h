// Decides which gradients of a backward pass have the same memory. That saves copies, and keeps the
// pass within the cache.
#pragma once

#include <limits>
#include <map>
#include <vector>

#include "engine/graph/operation.h"

namespace trainback {

class GradientPlan {
 public:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  // When a gradient is written, when it is last read, and when another use's is first added to it.
  struct Life {
    int64_t first = kNever;
    int64_t last = 0;
    int64_t added_to = kNever;
  };

  struct Buffer {
    int64_t floats;
    Life life;
    std::vector<float**> users;
  };

  // In the order in which they are written. `output` is the gradient that this one is made from.
  void add(float** gradient, int64_t floats, Life life,
           GradientSharing sharing = GradientSharing::kNone, float** output = nullptr);

  const std::vector<Buffer>& buffers() const { return buffers_; }

 private:
  std::vector<Buffer> buffers_;
  std::map<float**, size_t> buffer_of_;
};

}  // namespace trainback
