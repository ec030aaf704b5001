// Reads a byte string as a vector of little-endian numbers.
#include <fmt/core.h>

#include "engine/data/numbers.h"
#include "engine/data/stage.h"

namespace trainback {

Transform make_decode_raw(const Settings& settings) {
  settings.allow({"dtype"});
  return [dtype = number_dtype(settings, "dtype")](Field& field, StageContext&) {
    field.require_one_string();
    if (field.bytes.size() % size_of(dtype) != 0) {
      throw BadRecord(FailureKind::kShape,
                      fmt::format("cannot decode {} as {}", field.name, name_of(dtype)),
                      fmt::format("a multiple of {} bytes", size_of(dtype)),
                      fmt::format("{} bytes", field.bytes.size()));
    }
    field.strings.reset();
    field.dtype = dtype;
    field.shape.assign(1, static_cast<int64_t>(field.count()));
  };
}

}  // namespace trainback
