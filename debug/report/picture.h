// Draws a record's field as a PNG, for the report's page.
#pragma once

#include "debug/runners/runner.h"

namespace trainback::debug {

struct Picture {
  Buffer png;
  int64_t width = 0;
  int64_t height = 0;
  bool has_flaws = false;  // Pixels that are missing or not finite, which are drawn in red.
};

// Returns nothing unless the field's shape, or else its usual shape, looks like an image.
std::optional<Picture> draw_picture(const PreviewField& field);

}  // namespace trainback::debug
