// The worst error of each elementary function over all 2^32 floats. Takes a few minutes.
#include <fmt/core.h>

#include "tests/support/ulps.h"

int main() {
  bool within = true;
  for (const auto& elementary : trainback::testing::kElementary) {
    const double worst = worst_ulps(trainback::kernels_for(), elementary, 1);
    fmt::print("{:<5} {:.3f} ulp (bound {})\n", elementary.name, worst, elementary.bound);
    within = within && worst <= elementary.bound;
  }
  return within ? 0 : 1;
}
