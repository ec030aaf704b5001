#include "api/trainback/engine.h"

#include <cstring>

#include "api/notices.h"
#include "debug/train.h"
#include "engine/data/numbers.h"

namespace trainback {

Outcome train(const Path& run_file, const Path& folder, const TrainOptions& options) {
  return debug::train_as_program({.run_file = run_file,
                                  .folder = folder,
                                  .trainer = {.compute = {.threads = options.threads},
                                              .layers = options.layers,
                                              .stages = options.stages},
                                  .notify = or_standard_error(options.notify)})
      .outcome;
}

std::span<float> floats_of(Field& field, StageContext& context) {
  convert_to_float(context.kernels, field, 1);
  const Bytes old = field.bytes;  // It may be unaligned, or a part of the record.
  const std::span<float> values = field.rewrite<float>(field.count());
  if (!old.empty()) std::memcpy(values.data(), old.data(), old.size());
  return values;
}

}  // namespace trainback
