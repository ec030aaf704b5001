#include "replay/program/lone_rank.h"

#include "replay/verify/launches.h"
#include "snapshot/run/rank_failures.h"

namespace trainback {

std::optional<int64_t> rank_to_stand_in_for(const ProgramRequest& request, const Recording& run) {
  if (request.task != ProgramRequest::Task::kReplay || request.probes.digests || !run.failure() ||
      request.to.value_or(kEndless) <= run.end()) {
    return std::nullopt;
  }
  const std::optional<int64_t> rank = rank_of(run.failure()->failure);
  const std::optional<int64_t> processes = launch_at(run.info(), run.end()).environment.processes;
  return rank && processes && *rank < *processes ? rank : std::nullopt;
}

void limit_to_one_rank(int64_t rank, const Recording& run, ReplayerOptions& options) {
  const int64_t start = run.saved_before(options.from.value_or(run.end()));
  options.from = options.from.value_or(start);
  if (start == run.end()) return;
  if (options.verify && options.notify) {
    options.notify(
        fmt::format("rank {} takes steps {} to {} without the other ranks' gradients, so their "
                    "bits are not verified",
                    rank, start, run.end() - 1));
  }
  options.verify = false;
  options.keep_state = [start, keep = options.keep_state](const Snapshot& snapshot) {
    if (snapshot.step == start) keep(snapshot);
  };
}

}  // namespace trainback
