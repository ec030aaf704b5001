// Gives a field another shape with as many values. One size may be -1, for whatever is left.
#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "engine/data/stage.h"

namespace trainback {

Transform make_reshape(const Settings& settings) {
  settings.allow({"shape"});
  const Shape shape = settings.integers("shape", {-1, kSize.high});
  const auto open_sizes = std::ranges::count(shape, -1);
  if (open_sizes > 1 || std::ranges::count(shape, 0) > 0) {
    settings.fail("shape", "sizes are at least 1, but for one that may be -1");
  }
  Shape fixed = shape;
  std::ranges::replace(fixed, -1, 1);
  return
      [shape, open = open_sizes == 1, wanted = element_count(fixed)](Field& field, StageContext&) {
        field.require_numbers();
        const auto count = static_cast<int64_t>(field.count());
        if (open ? count % wanted != 0 : count != wanted) {
          throw BadRecord(FailureKind::kShape,
                          fmt::format("cannot reshape {} from {} to {}", field.name,
                                      describe(field.shape), describe(shape)),
                          fmt::format("{}{} values", open ? "a multiple of " : "", wanted),
                          fmt::format("{} values", count));
        }
        field.shape = shape;
        std::ranges::replace(field.shape, -1, count / wanted);
      };
}

}  // namespace trainback
