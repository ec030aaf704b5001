// How a recording or a replay ended.
#pragma once

#include <optional>
#include <string>

#include "base/hash.h"
#include "replay/probes/probe_request.h"
#include "replay/verify/divergence.h"
#include "snapshot/state/failure.h"
#include "snapshot/state/journal_entry.h"

namespace trainback {

enum class Status : uint8_t { kOk, kFailed, kInterrupted, kDiverged };

enum class Reproduced : uint8_t {
  kIdentical,
  kSameFailure,  // The recorded failure came back, with other or unchecked bits on the way.
  kNo,
};

struct Outcome {
  Status status = Status::kOk;
  int64_t step = 0;               // The state reached, or the step at which a replay diverged.
  std::optional<Hash128> digest;  // Of that state, unless a step has spoiled it.
  std::optional<double> loss;     // Of the last step that completed.
  Metrics metrics;
  std::optional<Failure> failure;
  std::optional<double> ms_per_step;
  int signal = 0;  // What interrupted it.

  // Replays only.
  std::optional<Reproduced> reproduced;  // Empty if there was nothing to compare with.
  std::optional<int64_t> verified_steps;
  std::optional<Divergence> divergence;
  // Why the bits are not the recording's, where that is no fault: the processor is another.
  std::optional<std::string> unverified;
  std::optional<int64_t> onset;  // As in RecordedFailure.
  ProbeResults probe_results;
};

std::string_view name_of(Status status);
std::string_view name_of(Reproduced reproduced);

// Throws unless the replay reached state `step` without diverging.
void require_reached(const Outcome& outcome, int64_t step);

// 0 done, 1 failed, 3 diverged, 128 + n for signal n.
int exit_code(const Outcome& outcome);

}  // namespace trainback
