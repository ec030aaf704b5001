#include "engine/layers/layer.h"

#include <fmt/core.h>

namespace trainback {

void require_rank(const Settings& settings, const Value& input, size_t rank,
                  std::string_view wanted) {
  if (input.shape.size() == rank) return;
  settings.fail("", fmt::format("{} does not fit its input: it takes {}, and gets {}",
                                settings.text("type"), wanted, describe(input.shape)));
}

}  // namespace trainback
