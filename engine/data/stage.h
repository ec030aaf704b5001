// The stages that change a record's fields. Each is a pure function of the record and of its place
// in the stream, so they run on any thread, when the batch is needed, and leave nothing to save.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "engine/config/settings.h"
#include "engine/data/record.h"
#include "engine/kernels/kernels.h"
#include "engine/rng/stream.h"

namespace trainback {

struct StageContext {
  const Kernels& kernels;
  Stream random;  // This stage's own, for this record alone.
};

// Throws BadRecord.
using Transform = std::function<void(Field& field, StageContext& context)>;

struct Stage {
  std::string where;  // As a failure names it: "pipeline[4] reshape(image)".
  std::string field;
  Transform transform;
  std::string stream;            // The name of its random stream, if it draws from one.
  std::optional<size_t> source;  // In a mix, the only one that it is for.
};

// What a run file can name as `op`, with a `field`. The settings are the stage's table.
struct StageType {
  using Make = std::function<Transform(const Settings&)>;

  std::string_view name;
  Make make;
  bool random = false;  // Only then may it draw from the context. Validation leaves it out,
  Make make_steady;     // or has this in its place.
};

Transform make_assert_shape(const Settings& settings);
Transform make_cast(const Settings& settings);
Transform make_center_crop(const Settings& settings);
Transform make_decode_image(const Settings& settings);
Transform make_decode_raw(const Settings& settings);
Transform make_lookup(const Settings& settings);
Transform make_normalize(const Settings& settings);
Transform make_one_hot(const Settings& settings);
Transform make_padding(const Settings& settings);
bool masks_padding(const Settings& settings);
Transform make_random_crop(const Settings& settings);
Transform make_random_flip(const Settings& settings);
Transform make_rescale(const Settings& settings);
Transform make_reshape(const Settings& settings);
Transform make_resize(const Settings& settings);

// Makes the field a vector of int64, which is what `pack` joins.
void make_sequence(Field& field, StageContext& context);

// For `filter`. The test throws BadRecord for a field that it cannot judge.
using FieldTest = std::function<bool(const Field& field)>;
FieldTest make_field_test(const Settings& settings);

}  // namespace trainback
