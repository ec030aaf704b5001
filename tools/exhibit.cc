#include "tools/exhibit.h"

#include <spng.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "replay/program_session.h"

namespace trainback {
namespace {

constexpr int64_t kSmallestSide = 4;
constexpr int64_t kLongestSide = 512;
constexpr std::array<uint8_t, 3> kFlawColour{230, 57, 70};

std::vector<ExhibitedField> fields_from_engine(const Recording& run, const Stepper& stepper,
                                               const RecordOrigin& record) {
  EngineRun engine(run, stepper.flags);
  Trainer& trainer = engine.trainer();
  const StandardFloatMode mode;
  engine.go_to(std::max(run.failure()->onset.value_or(run.end()), run.first()));
  for (int64_t step = trainer.optimizer().steps(); step <= run.end(); ++step) {
    trainer.prepare_step({.batch = run.batch(step)});
    trainer.pass_over_batches();
    const Batch& batch = trainer.pipeline().load();
    const std::vector<RecordOrigin> records = trainer.last_batch();
    const size_t row = std::ranges::find(records, record) - records.begin();
    if (row < records.size()) {
      std::vector<ExhibitedField> fields;
      for (const Batch::Column& column : batch.columns) {
        if (auto values = trainer.pipeline().show(row, column.spec.name)) {
          fields.push_back({column.spec.name, std::move(*values), column.spec.shape});
        }
      }
      return fields;
    }
    if (run.has_batches()) continue;
    trainer.pipeline().advance();
    if (!trainer.pipeline().skips().batches.empty()) break;
  }
  return {};
}

// A program's batch has its records along the first axis of its arrays.
std::vector<ExhibitedField> fields_from_batch(const State& batch, const RecordOrigin& record) {
  if (!batch.entries().contains(kIndicesEntry)) return {};
  const auto indices = batch.vector<int64_t>(kIndicesEntry);
  const size_t row = std::ranges::find(indices, record.index) - indices.begin();
  std::vector<ExhibitedField> fields;
  for (const auto& [path, entry] : batch.entries()) {
    if (row == indices.size() || path.starts_with('@') || entry.shape.empty() ||
        entry.shape.front() != std::ssize(indices)) {
      continue;
    }
    const size_t size = entry.bytes.size() / indices.size();
    fields.push_back({path,
                      {entry.dtype, Shape(entry.shape.begin() + 1, entry.shape.end()),
                       entry.bytes.subspan(row * size, size), entry.owner}});
  }
  return fields;
}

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

std::optional<Exhibit> find_exhibit(const Recording& run, const Stepper& stepper) {
  if (!run.failure() || run.failure()->failure.records.empty()) return std::nullopt;
  const std::vector<RecordOrigin>& blamed = run.failure()->failure.records;
  Exhibit exhibit{blamed.front()};
  if (engine_recorded(run)) {
    if (run.crashed()) return std::nullopt;
    exhibit.fields = fields_from_engine(run, stepper, exhibit.record);
    return exhibit;
  }
  const auto kept = run.folder() != nullptr ? run.folder()->failing_batch() : std::nullopt;
  const State* batch = kept ? &kept->state : run.batch(run.end());
  if (batch == nullptr || !batch->entries().contains(kIndicesEntry)) return exhibit;
  if (blamed.size() > 1 && batch->vector<int64_t>(kIndicesEntry).size() == blamed.size()) {
    return std::nullopt;
  }
  exhibit.fields = fields_from_batch(*batch, exhibit.record);
  return exhibit;
}

std::optional<Picture> draw_picture(const ExhibitedField& field) {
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

}  // namespace trainback
