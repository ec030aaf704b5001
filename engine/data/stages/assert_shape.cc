// Refuses a field of another shape. A size of -1 stands for any.
#include <fmt/core.h>

#include <algorithm>

#include "engine/data/stage.h"

namespace trainback {

Transform make_assert_shape(const Settings& settings) {
  settings.allow({"shape"});
  return [shape = settings.integers("shape", {-1})](Field& field, StageContext&) {
    field.require_numbers();
    const auto fits = [](int64_t wanted, int64_t size) { return wanted == -1 || wanted == size; };
    if (std::ranges::equal(shape, field.shape, fits)) return;
    throw BadRecord(FailureKind::kShape, fmt::format("{} has the wrong shape", field.name),
                    describe(shape), describe(field.shape));
  };
}

}  // namespace trainback
