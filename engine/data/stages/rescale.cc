// Makes a field float32 and divides it. A product with the reciprocal would give other bits.
#include <cmath>

#include "engine/data/numbers.h"
#include "engine/data/stage.h"

namespace trainback {

Transform make_rescale(const Settings& settings) {
  settings.allow({"divide"});
  const auto divisor = static_cast<float>(settings.number("divide", {-1e38, 1e38}));
  if (!std::isnormal(divisor)) settings.fail("divide", "cannot divide by zero");
  return [divisor](Field& field, StageContext& context) {
    convert_to_float(context.kernels, field, divisor);
  };
}

}  // namespace trainback
