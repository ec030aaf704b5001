#include "engine/layers/sliding_window.h"

#include <fmt/core.h>

namespace trainback {

Pair pair_of(const Settings& settings, std::string_view key, Limits<int64_t> limits,
             std::optional<Pair> fallback) {
  if (fallback && !settings.has(key)) return *fallback;
  const std::vector<int64_t> values = settings.integers(key, limits);
  if (values.empty() || values.size() > 2)
    settings.fail(key, "expected one number, or [down, across]");
  return {values.front(), values.back()};
}

SlidingWindow::SlidingWindow(const Settings& settings, const Value& image, Pair extent, Pair step)
    : WindowGrid{image.shape[0], image.shape[1], image.shape[2], image.size(), extent, step} {
  if (size[0] > height || size[1] > width) {
    settings.fail("",
                  fmt::format("{} does not fit its input: the window is {} x {}, and the image {}",
                              settings.text("type"), size[0], size[1], describe(image.shape)));
  }
  if (image_size > std::numeric_limits<int32_t>::max()) {
    settings.fail("", fmt::format("the image {} has more than 2^31 values", describe(image.shape)));
  }
  output = {(height - size[0]) / stride[0] + 1, (width - size[1]) / stride[1] + 1};
  const auto grid = [&](Pair count, Pair apart) {
    std::vector<uint32_t> offsets;
    for (int64_t y = 0; y < count[0]; ++y) {
      for (int64_t x = 0; x < count[1]; ++x)
        offsets.push_back((y * apart[0] * width + x * apart[1]) * channels);
    }
    return offsets;
  };
  corners = grid(output, stride);
  pixels = grid(size, {1, 1});
}

}  // namespace trainback
