#include "debug/report/picture.h"

#include <spng.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/memory.h"

namespace trainback::debug {
namespace {

constexpr int64_t kSmallestSide = 4;
constexpr int64_t kLongestSide = 512;
constexpr std::array<uint8_t, 3> kFlawColour{230, 57, 70};

struct Layout {
  int64_t height;
  int64_t width;
  int64_t channels;
  bool channels_first;

  size_t place(int64_t y, int64_t x, int64_t channel) const {
    return channels_first ? (channel * height + y) * width + x
                          : (y * width + x) * channels + channel;
  }
};

std::optional<Layout> layout_of(const Shape& shape) {
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3 || size == 4; };
  std::optional<Layout> layout;
  if (shape.size() == 2) {
    layout = {shape[0], shape[1], 1, false};
  } else if (shape.size() == 3 && is_channels(shape[2])) {
    layout = {shape[0], shape[1], shape[2], false};
  } else if (shape.size() == 3 && is_channels(shape[0])) {
    layout = {shape[1], shape[2], shape[0], true};
  }
  return layout && std::min(layout->height, layout->width) >= kSmallestSide ? layout : std::nullopt;
}

Buffer encode_png(const std::vector<uint8_t>& colours, int64_t width, int64_t height) {
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> context(::spng_ctx_new(SPNG_CTX_ENCODER),
                                                               ::spng_ctx_free);
  spng_ihdr header{static_cast<uint32_t>(width), static_cast<uint32_t>(height), 8,
                   SPNG_COLOR_TYPE_TRUECOLOR};
  ::spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1);
  ::spng_set_ihdr(context.get(), &header);
  int problem = ::spng_encode_image(context.get(), colours.data(), colours.size(), SPNG_FMT_PNG,
                                    SPNG_ENCODE_FINALIZE);
  size_t size = 0;
  const Allocation<std::byte> png(static_cast<std::byte*>(
      problem == 0 ? ::spng_get_png_buffer(context.get(), &size, &problem) : nullptr));
  if (!png) throw Error("cannot make a picture: {}", ::spng_strerror(problem));
  return {png.get(), png.get() + size};
}

}  // namespace

std::optional<Picture> draw_picture(const PreviewField& field) {
  std::optional<Layout> layout = layout_of(field.values.shape);
  if (!layout) layout = layout_of(field.usual);
  if (!layout) return std::nullopt;
  const std::vector<double> values = values_of(field.values);
  const TensorSummary range = summarize("", field.values);
  const int64_t stride = divide_up(std::max(layout->height, layout->width), kLongestSide);
  Picture picture{.width = divide_up(layout->width, stride),
                  .height = divide_up(layout->height, stride)};
  std::vector<uint8_t> colours;
  for (int64_t pixel = 0; pixel < picture.width * picture.height; ++pixel) {
    std::array<uint8_t, 3> colour{};
    for (int64_t channel = 0; channel < 3; ++channel) {
      const size_t at =
          layout->place(pixel / picture.width * stride, pixel % picture.width * stride,
                        layout->channels == 1 ? 0 : channel);
      if (at >= values.size() || !std::isfinite(values[at])) {
        colour = kFlawColour;
        picture.has_flaws = true;
        break;
      }
      const double share = (values[at] - range.min) / (range.max - range.min);
      colour.at(channel) = static_cast<uint8_t>(std::isfinite(share) ? 255 * share : 0);
    }
    colours.insert(colours.end(), colour.begin(), colour.end());
  }
  picture.png = encode_png(colours, picture.width, picture.height);
  return picture;
}

}  // namespace trainback::debug
