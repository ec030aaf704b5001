#include "replay/verify/outcome.h"

#include <array>

#include "base/error.h"

namespace trainback {

std::string_view name_of(Status status) {
  constexpr std::array<std::string_view, 4> kNames{"ok", "failed", "interrupted", "diverged"};
  return kNames.at(static_cast<size_t>(status));
}

std::string_view name_of(Reproduced reproduced) {
  constexpr std::array<std::string_view, 3> kNames{"identical", "same_failure", "no"};
  return kNames.at(static_cast<size_t>(reproduced));
}

void require_reached(const Outcome& outcome, int64_t step) {
  if (outcome.divergence)
    throw Error("cannot reach state {}: {}", step, outcome.divergence->message);
  if (outcome.step != step) {
    throw Error("cannot reach state {}: the run {} at step {}", step,
                outcome.failure ? "fails" : "was stopped", outcome.step);
  }
}

int exit_code(const Outcome& outcome) {
  if (outcome.status == Status::kFailed) return 1;
  if (outcome.status == Status::kDiverged) return 3;
  if (outcome.status == Status::kInterrupted) return 128 + outcome.signal;
  return 0;
}

}  // namespace trainback
