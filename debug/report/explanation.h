// A failure's explanation as sentences and tables, for the page and for the terminal. Nothing here
// is escaped.
#pragma once

#include "replay/verify/outcome.h"

namespace trainback::debug {

using Table = std::vector<std::vector<std::string>>;  // The first row holds the headings.

// The columns in which a tensor is summarized. `first` heads the column of names.
std::vector<std::string> summary_headings(std::string first);
std::vector<std::string> summary_cells(const TensorSummary& tensor);

std::vector<std::string> cause_in_words(const Outcome& outcome);
Table operands_of(const Explanation& explanation);  // The inputs and outputs of its operation.

}  // namespace trainback::debug
