// Mirrors half of the images from left to right.
#include <fmt/core.h>

#include "engine/data/stage.h"

namespace trainback {
namespace {

// With the size known, a pixel's copy is one instruction.
template <size_t KnownBytes>
void mirror(const std::byte* from, std::byte* to, int64_t height, int64_t width, size_t any_bytes) {
  const size_t pixel = KnownBytes != 0 ? KnownBytes : any_bytes;
  for (int64_t row = 0; row < height * width; row += width) {
    for (int64_t x = 0; x < width; ++x) {
      std::memcpy(to + (row + x) * pixel, from + (row + width - 1 - x) * pixel, pixel);
    }
  }
}

void flip(Field& field, StageContext& context) {
  field.require_numbers();
  if (field.shape.size() != 2 && field.shape.size() != 3) {
    throw BadRecord(FailureKind::kShape, fmt::format("cannot flip {}", field.name),
                    "[height, width] or [height, width, channels]", describe(field.shape));
  }
  if (!context.random.bernoulli(0.5) || field.bytes.empty()) return;
  const int64_t height = field.shape[0];
  const int64_t width = field.shape[1];
  const size_t pixel = field.bytes.size() / (height * width);
  const std::byte* from = field.bytes.data();
  std::byte* to = field.rewrite(field.dtype, field.count()).data();
  (pixel == sizeof(float) ? mirror<sizeof(float)> : mirror<0>)(from, to, height, width, pixel);
}

}  // namespace

Transform make_random_flip(const Settings& settings) {
  settings.allow({});
  return flip;
}

}  // namespace trainback
