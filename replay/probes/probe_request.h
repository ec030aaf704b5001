// What a replay is asked to observe, and what it observed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "replay/client/probe.h"
#include "replay/probes/tensor_summary.h"
#include "snapshot/state/failure.h"

namespace trainback {

// Applies to the steps from the replay's `from` on.
struct ProbeRequest {
  // Tensors to summarize at each step: shell patterns, or parts of names.
  std::vector<std::string> watch;
  // Conditions such as "loss > 5". The replay ends after the first step in which one holds.
  std::vector<std::string> break_when;
  // Python expressions, which the script evaluates after each step.
  std::vector<std::string> print;
  // Look for the first value that is not finite from this step on. By default, that is done in the
  // step of a recorded failure of that kind.
  std::optional<int64_t> explain_from;
  bool find_outliers = false;
  bool digests = false;  // Of every state.
  std::vector<int64_t> keep_states;
  bool keep_batches = false;
  bool list_batches = false;  // List each batch's records, without their contents.
  std::map<int64_t, std::vector<size_t>> rows;  // In these steps, train on these rows alone.
  bool uncompiled = false;  // Run the observed steps without the program's compiler.
  // From this step on, the program looks at each operator that its framework runs. That may change
  // its bits. It lists them if `list_operators`, and else traces a loss that is not finite.
  std::optional<int64_t> operators_from;
  bool list_operators = false;
  bool trap = false;  // Raise SIGTRAP, for a debugger, before the step that failed.
};

// As a name to watch or to break on: the norm of all the weights' gradients.
inline constexpr std::string_view kGradientNorm = "gradient_norm";

struct WatchedStep {
  int64_t step = 0;
  std::optional<double> loss;
  std::optional<double> gradient_norm;
  std::vector<TensorSummary> tensors;  // Entries of the state are as the step found them.
};

struct Break {
  int64_t step = 0;
  std::string condition;
  std::string name;  // The tensor or metric that met the condition.
  double value = 0;
};

struct Printed {
  int64_t step = 0;
  std::string expression;
  std::string text;  // Of the value, or of the exception.
  bool raised = false;
};

// The first operation that made a NaN or an infinity.
struct Explanation {
  int64_t step = 0;
  Phase phase = Phase::kForward;
  std::string operation;
  std::string made;  // The output that is not finite.
  double value = 0;  // The first such value in `made`.
  std::vector<TensorSummary> inputs;
  std::vector<TensorSummary> outputs;
  std::vector<size_t> rows;           // The batch's rows that are not finite in `made`.
  std::vector<RecordOrigin> records;  // In those rows.
};

// A row of a batch with a value far larger than the other rows have.
struct Outlier {
  int64_t step = 0;
  size_t row = 0;
  size_t batch_rows = 0;
  RecordOrigin record;
  double size = 0;
};

// One call of a framework's operator, with the hashes of what went in and what came out.
struct OperatorCall {
  int64_t step = 0;
  std::string name;  // "log at train.py:42 in model.head (Head)"
  uint64_t inputs = 0;
  uint64_t outputs = 0;
};

struct ProbeResults {
  std::vector<WatchedStep> watched;
  std::vector<Printed> printed;
  std::optional<Break> stop;
  std::optional<Explanation> explanation;
  std::vector<Outlier> outliers;  // The largest first.
  std::map<int64_t, Hash128> digests;
  std::map<int64_t, std::vector<RecordOrigin>>
      batches;  // Of the steps that fail, stop or are asked for.
  // Set if compiled code has hidden tensors from the probes: the names of those that they did see.
  std::optional<std::vector<std::string>> seen_beside_compiled_code;
  bool can_show_operators = false;  // Whether the program heeds ProbeRequest::operators_from.
  std::vector<OperatorCall> operators;
  // A crash's frames, innermost first. The runner fills this in.
  std::vector<std::string> backtrace;
};

}  // namespace trainback
