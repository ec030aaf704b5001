// What a replay found on its way, for programs and for people.
#pragma once

#include "tools/result.h"

namespace trainback {

using Table = std::vector<std::vector<std::string>>;

// Indented, in columns, and safe to print.
std::string describe(const Table& table);

// JSON has no NaN and no infinity, so those become "nan", "inf" and "-inf".
Json number_json(double value);
std::string number_text(double value);

Json to_json(const TensorSummary& tensor);
std::vector<std::string> summary_headings(std::string first);
std::vector<std::string> summary_cells(const TensorSummary& tensor);

// Adds the keys `explanation`, `onset`, `watched`, `break` and `backtrace`, where they apply.
void add_findings(const Outcome& outcome, Json& json);

// The explanation in sentences, and the tensors of its operation. Neither is escaped.
std::vector<std::string> cause_in_words(const Outcome& outcome);
Table operands_of(const Explanation& explanation);

std::string describe_cause(const Outcome& outcome);  // Those two, and a crash's backtrace.
std::string describe_watched(const Findings& findings);

}  // namespace trainback
