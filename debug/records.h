// Counts records and finds the bad ones: in data files, in a run file's data, or in one step's
// batch.
#pragma once

#include "debug/runners/options.h"
#include "engine/data/file_survey.h"
#include "engine/train/run_survey.h"

namespace trainback::debug {

struct RecordsOptions {
  std::vector<std::string> paths;  // Data files, or one run file, or one run.
  std::optional<int64_t> step;     // With a run: the step whose batch to list.
  RunnerOptions runner;
};

struct BatchListing {
  std::vector<RecordOrigin> records;
  std::vector<RecordOrigin> skipped;
};

struct RecordsResult {
  int64_t count = 0;
  std::vector<Failure> bad;

  // Which of the rest is set depends on what the paths name.
  std::vector<FileSurvey> files;  // One for each path.
  std::optional<DataSurvey> data;
  std::optional<DataSurvey> validation;
  std::optional<BatchListing> batch;
};

RecordsResult records(const RecordsOptions& options);

}  // namespace trainback::debug
