// The geometry that convolution and pooling share: a window that slides over an image of
// [height, width, channels].
#pragma once

#include <vector>

#include "engine/layers/layer.h"

namespace trainback {

// One number for both directions, or a list of two.
Pair pair_of(const Settings& settings, std::string_view key, Limits<int64_t> limits,
             std::optional<Pair> fallback = {});

struct SlidingWindow : WindowGrid {
  // Fails on `settings` if the window does not fit.
  SlidingWindow(const Settings& settings, const Value& image, Pair extent, Pair step);

  Windows windows() const {
    return {corners.data(), std::ssize(corners), pixels.data(), std::ssize(pixels), channels};
  }

  std::vector<uint32_t> corners;  // Of each output pixel's window, within the image.
  std::vector<uint32_t> pixels;   // Of each pixel of a window, from its corner.
};

}  // namespace trainback
