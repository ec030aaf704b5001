// Pushes all of a run file's data through its stages, without training.
#pragma once

#include "engine/train/trainer.h"

namespace trainback {

struct DataSurvey {
  int64_t count = 0;
  std::vector<FieldSpec> fields;  // The model's input and target, as the stages leave them.
  std::vector<Failure> bad;       // Each record that would fail a step, in the order of the files.
};

// `table` is "data" or "validation". Without a [model], the fields that stages name are checked.
DataSurvey survey_data(const RunFile& run_file, std::string_view table, const Path& folder,
                       const TrainerOptions& options = {});

}  // namespace trainback
