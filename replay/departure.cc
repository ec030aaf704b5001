#include "replay/departure.h"

#include <fmt/ranges.h>

#include "replay/bundler.h"

namespace trainback {

std::string describe(const Departure& departure, int64_t changed_step) {
  const std::string changes = fmt::format("{}", fmt::join(departure.changes, "; "));
  return departure.accepted
             ? fmt::format("the run goes on from step {} with a change: {}", changed_step, changes)
             : fmt::format("from step {} on the bits differ from the recording's, since {}",
                           changed_step, changes);
}

void keep_what_is_replaced(RunWriter& writer, int64_t step, const Departure& departure,
                           const Notify& notify) {
  const RunFolder& run = writer.folder();
  writer.clear_failure();
  for (const PastFailure& past :
       departure.accepted ? run.past_failures() : std::vector<PastFailure>()) {
    const Path folder = run.path() / past.path;
    if (past.recorded.failure.step < step || path_exists(folder / kStretchName)) continue;
    const BundleOptions as_stored{.can_replay = false, .notify = [](const std::string&) {}};
    write_bundle(folder / kStretchName, make_bundle(Recording::open(folder), {}, as_stored).bundle);
  }
  if (const std::optional<Path> kept = writer.keep_replaced_steps(step, notify)) {
    notify(fmt::format("the steps that it had recorded from step {} on are kept in {}", step,
                       kept->string()));
  }
}

}  // namespace trainback
