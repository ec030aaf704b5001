// A run or a bundle as one HTML page, which loads nothing and has no script.
#pragma once

#include "replay/curves.h"
#include "tools/exhibit.h"

namespace trainback {

struct PageContents {
  Curves curves;
  std::optional<Outcome> replayed;  // Of the failure.
  std::optional<Exhibit> exhibit;
  std::vector<std::string> commands;
  std::vector<std::string> remarks;  // On what is missing, and why.
};

std::string write_page(const Recording& run, const PageContents& contents);

}  // namespace trainback
