// Writes a run's curves, its failure and the record to blame as an HTML page, CSV or TensorBoard
// events.
#pragma once

#include "debug/report/page.h"

namespace trainback::debug {

struct ReportOptions {
  Path path;  // A run or a bundle.
  // What to write. With none of these, the result is only returned.
  std::optional<Path> page;
  std::optional<Path> csv;
  std::optional<Path> tensorboard;  // A folder.
  std::optional<int64_t> seconds;   // How long to replay for the gradient's norm. By default, 5.
  RunnerOptions runner;
};

struct ReportResult {
  int64_t step = 0;                // The run's last state.
  std::optional<Failure> failure;  // Without its message, if the bundle withholds records.
  PageContents contents;           // Without a page, only the curves and the remarks.
  std::vector<Path> written;
};

// If the steps cannot be replayed, the report is made from the journal alone, with a remark.
ReportResult report(const ReportOptions& options);

}  // namespace trainback::debug
