// The stages that change an image's height and width.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/data/numbers.h"
#include "engine/data/stage.h"

namespace trainback {
namespace {

struct Size {
  int64_t height;
  int64_t width;
};

Size read_size(const Settings& settings) {
  const std::vector<int64_t> sizes = settings.integers("size", {1, 16384});
  if (sizes.empty() || sizes.size() > 2)
    settings.fail("size", "expected [height, width], or one number for both");
  return {sizes.front(), sizes.back()};
}

// Returns the number of channels.
int64_t require_image(const Field& field, std::string_view action) {
  field.require_numbers();
  if (field.bytes.empty() || (field.shape.size() != 2 && field.shape.size() != 3)) {
    throw BadRecord(FailureKind::kShape, fmt::format("cannot {} {}", action, field.name),
                    "[height, width] or [height, width, channels]", describe(field.shape));
  }
  return field.shape.size() == 3 ? field.shape[2] : 1;
}

// The two pixels between which an output pixel's centre lies, in TensorFlow's arithmetic.
struct Between {
  int64_t low;
  int64_t high;
  float fraction;

  Between(int64_t position, int64_t from, int64_t to) {
    const float scale = static_cast<float>(from) / static_cast<float>(to);
    const float centre = (static_cast<float>(position) + 0.5F) * scale - 0.5F;
    low = std::clamp<int64_t>(static_cast<int64_t>(std::floor(centre)), 0, from - 1);
    high = std::clamp<int64_t>(static_cast<int64_t>(std::ceil(centre)), 0, from - 1);
    fraction = centre - std::floor(centre);
  }

  float blend(float a, float b) const { return a + (b - a) * fraction; }
};

template <class T>
void resize(Field& field, Size size, int64_t channels) {
  const int64_t width = field.shape[1];
  std::vector<Between> columns;
  columns.reserve(size.width);
  for (int64_t x = 0; x < size.width; ++x) columns.emplace_back(x, width, size.width);
  const std::byte* from = field.bytes.data();
  float* to = field.rewrite<float>(size.height * size.width * channels).data();
  const auto at = [&](int64_t y, int64_t x, int64_t c) {
    return static_cast<float>(load<T>(from + ((y * width + x) * channels + c) * sizeof(T)));
  };
  for (int64_t line = 0; line < size.height; ++line) {
    const Between y(line, field.shape[0], size.height);
    for (const Between& x : columns) {
      for (int64_t c = 0; c < channels; ++c) {
        *to++ = y.blend(x.blend(at(y.low, x.low, c), at(y.low, x.high, c)),
                        x.blend(at(y.high, x.low, c), at(y.high, x.high, c)));
      }
    }
  }
}

// `corner` may lie outside the image, which is zero there.
void crop(Field& field, Size size, Size corner, int64_t channels) {
  const int64_t pixel = channels * static_cast<int64_t>(size_of(field.dtype));
  require_record_size(size.height * size.width * pixel);
  const Bytes from = field.bytes;
  const std::span<std::byte> to = field.rewrite(field.dtype, size.height * size.width * channels);
  std::memset(to.data(), 0, to.size());
  const int64_t left = std::max<int64_t>(corner.width, 0);
  const int64_t width = std::min(corner.width + size.width, field.shape[1]) - left;
  const int64_t bottom = std::min(corner.height + size.height, field.shape[0]);
  for (int64_t y = std::max<int64_t>(corner.height, 0); y < bottom && width > 0; ++y) {
    copy_bytes(from.subspan((y * field.shape[1] + left) * pixel, width * pixel),
               &to[((y - corner.height) * size.width + left - corner.width) * pixel]);
  }
  field.shape[0] = size.height;
  field.shape[1] = size.width;
}

Transform make_crop(const Settings& settings, bool random) {
  settings.allow({"size", "padding"});
  return [size = read_size(settings), padding = settings.integer("padding", {0, 16384}, 0), random](
             Field& field, StageContext& context) {
    const int64_t channels = require_image(field, "crop");
    const Size room{field.shape[0] + 2 * padding - size.height,
                    field.shape[1] + 2 * padding - size.width};
    if (room.height < 0 || room.width < 0) {
      throw BadRecord(
          FailureKind::kShape, fmt::format("{} is too small to crop", field.name),
          fmt::format("at least [{}, {}]", size.height - 2 * padding, size.width - 2 * padding),
          describe(field.shape));
    }
    const auto place = [&](int64_t most) {
      return (random ? static_cast<int64_t>(context.random.below(most + 1)) : most / 2) - padding;
    };
    crop(field, size, {place(room.height), place(room.width)}, channels);
  };
}

}  // namespace

Transform make_resize(const Settings& settings) {
  settings.allow({"size"});
  return [size = read_size(settings)](Field& field, StageContext&) {
    const int64_t channels = require_image(field, "resize");
    require_record_size(size.height * size.width * channels * sizeof(float));
    with_number_type(field.dtype, [&]<class T>(T) { resize<T>(field, size, channels); });
    field.shape[0] = size.height;
    field.shape[1] = size.width;
  };
}

Transform make_random_crop(const Settings& settings) { return make_crop(settings, true); }
Transform make_center_crop(const Settings& settings) { return make_crop(settings, false); }

}  // namespace trainback
