// The first half of padded_batch: fills a field up to `length` along its first axis.
#include <fmt/core.h>

#include <utility>

#include "engine/data/numbers.h"
#include "engine/data/stage.h"

namespace trainback {

bool masks_padding(const Settings& settings) {
  return settings.flag("mask", settings.edition() != Edition::kFirst);
}

Transform make_padding(const Settings& settings) {
  return [length = settings.integer("length", kSize), value = settings.integer("value", {}, 0),
          mask = masks_padding(settings)](Field& field, StageContext&) {
    field.require_numbers();
    if (field.shape.empty()) field.shape.push_back(1);  // An Example's list of one.
    if (field.shape[0] > length) {
      throw BadRecord(FailureKind::kShape, fmt::format("{} is too long to pad", field.name),
                      fmt::format("a length of at most {}", length), describe(field.shape));
    }
    const auto step = static_cast<uint64_t>(element_count(std::span(field.shape).subspan(1)));
    require_record_size(step);
    require_record_size(step * length * size_of(field.dtype));
    with_number_type(field.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        if (!std::in_range<T>(value)) {
          refuse_record(fmt::format("cannot pad {} with {}", field.name, value),
                        "a type that holds that (cast changes it)",
                        std::string(name_of(field.dtype)));
        }
      }
      const Bytes from = field.bytes;
      const std::span<T> to = field.rewrite<T>(step * length);
      copy_bytes(from, std::as_writable_bytes(to).data());
      for (size_t i = from.size() / sizeof(T); i < to.size(); ++i) to[i] = static_cast<T>(value);
    });
    if (mask) field.padding += (length - field.shape[0]) * static_cast<int64_t>(step);
    field.shape[0] = length;
  };
}

}  // namespace trainback
