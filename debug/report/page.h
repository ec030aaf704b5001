// A run or a bundle as one HTML page, which loads nothing and has no script.
#pragma once

#include "debug/report/curves.h"
#include "debug/runners/runner.h"

namespace trainback::debug {

struct PageContents {
  Curves curves;
  std::optional<Failure> failure;   // As it was recorded.
  std::optional<Outcome> replayed;  // The failure's replay.
  std::optional<RecordPreview> preview;
  std::vector<std::string> commands;
  std::vector<std::string> remarks;  // On what is missing, and why.
};

std::string write_page(const Recording& run, const PageContents& contents);

}  // namespace trainback::debug
