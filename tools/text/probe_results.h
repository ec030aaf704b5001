// What the probes of a replay found, as JSON and as text.
#pragma once

#include "debug/report/explanation.h"
#include "tools/text/result.h"

namespace trainback {

using debug::Table;

// Indented, in columns, and safe to print.
std::string describe(const Table& table);

// JSON has no NaN and no infinity, so those become "nan", "inf" and "-inf".
Json number_json(double value);
Json to_json(const TensorSummary& tensor);

// Adds the keys `explanation`, `onset`, `watched`, `break` and `backtrace`, where they apply.
void add_probe_results(const Outcome& outcome, Json& json);

std::string describe_cause(const Outcome& outcome);  // The explanation, and a crash's backtrace.
std::string describe_watched(const ProbeResults& results);

}  // namespace trainback
