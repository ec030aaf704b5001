// The stages that change a record's fields. Each is a pure function of the record and of its place
// in the stream, so they run on any thread, when the batch is needed, and leave nothing to save.
#pragma once

#include <functional>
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
  std::string stream;  // The name of its random stream, if it draws from one.
};

// One for each file in stages/. The settings are the stage's table.
Transform make_decode_raw(const Settings& settings);
Transform make_reshape(const Settings& settings);
Transform make_rescale(const Settings& settings);
Transform make_random_flip(const Settings& settings);

}  // namespace trainback
