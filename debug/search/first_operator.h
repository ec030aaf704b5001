// Finds the operator at which two executions of the same steps begin to differ.
#pragma once

#include <functional>

#include "base/error.h"
#include "replay/verify/outcome.h"

namespace trainback::debug {

struct FirstOperator {
  int64_t step = 0;
  std::string name;  // With its line and its module.
  // If false, no operator made the difference, and this is the first to be given it.
  bool inputs_agree = false;
};

// Runs execution 0 or 1 through the step in question, and lists its operators from step `from` on.
using OperatorLister = std::function<Outcome(size_t execution, int64_t from)>;

// Looks at `step` and at a few steps before it, since a small difference may show late. Nothing if
// the program cannot list its operators, or if the two agree this time.
std::optional<FirstOperator> find_first_operator(const OperatorLister& list, int64_t step,
                                                 const Notify& notify);

std::string describe(const FirstOperator& found);

}  // namespace trainback::debug
