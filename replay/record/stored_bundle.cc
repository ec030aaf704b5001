#include "replay/record/stored_bundle.h"

#include <algorithm>

#include "replay/privacy/redaction.h"
#include "replay/privacy/script_state.h"
#include "snapshot/run/rank_failures.h"

namespace trainback {
namespace {

// The run's failure, or else a step that was cut short, unless `to` leaves it out.
std::optional<RecordedFailure> failure_to_bundle(const Recording& recording,
                                                 std::optional<int64_t> to) {
  if (to && *to <= recording.end()) return std::nullopt;
  if (recording.failure() || !recording.crashed()) return recording.failure();
  return recorded_crash(*recording.marker());
}

}  // namespace

Bundle plan_bundle(const Recording& recording, std::optional<int64_t> to) {
  return {.end = std::min(to.value_or(kEndless), recording.end()),
          .failure = failure_to_bundle(recording, to),
          .minimized = recording.bundle() != nullptr && recording.bundle()->minimized,
          .contents = Contents::kIncluded};
}

int64_t last_good_state(const Bundle& bundle) {
  if (!bundle.failure) return bundle.end - 1;
  // Unless it has been traced, the cause of a NaN may well lie in the step before. One rank alone
  // cannot repeat that step, though.
  const Failure& failure = bundle.failure->failure;
  const bool untraced = failure.kind == FailureKind::kNonFinite && !rank_of(failure);
  return bundle.failure->onset.value_or(untraced ? bundle.end - 1 : bundle.end);
}

void take_stored_start(Bundle& bundle, const Recording& recording, int64_t from,
                       const Notify& notify) {
  // Slices go from file to file, unless records have to be looked for in the state.
  std::optional<Snapshot> start = recording.load_nearest(
      from, notify,
      bundle.contents == Contents::kWithheld ? read_snapshot : check_and_open_snapshot);
  if (!start) throw Damage("{} has no whole snapshot to start from", recording.path().string());
  bundle.start = std::move(*start);
  if (bundle.contents == Contents::kWithheld) return;
  if (recording.bundle() != nullptr) {
    bundle.batches = recording.bundle()->batches;
    std::erase_if(bundle.batches, [&](const auto& batch) { return batch.first > bundle.end; });
  } else if (const auto kept = recording.folder()->failing_batch();
             kept && bundle.failure && kept->step == bundle.end) {
    bundle.batches[kept->step] = kept->state;
  }
}

void complete_bundle(Bundle& bundle, const Recording& recording, bool with_source,
                     const Notify& notify) {
  bundle.start.state = without_shortcuts(without_script_facts(bundle.start.state));
  for (auto& [step, batch] : bundle.batches) batch = without_shortcuts(batch);
  bundle.journal = recording.journal(bundle.start.step - 1, bundle.end + 1, notify);
  bundle.journal.steps.erase(bundle.end);
  bundle.info = redacted_info(recording.info(), bundle.start.step, with_source);
  if (!bundle.batches.empty()) bundle.info.data_files.clear();
}

Bundle stored_bundle(const Recording& recording) {
  const Notify ignore = [](const std::string&) {};
  Bundle bundle = plan_bundle(recording, std::nullopt);
  take_stored_start(bundle, recording, std::max(last_good_state(bundle), recording.first()),
                    ignore);
  complete_bundle(bundle, recording, false, ignore);
  return bundle;
}

}  // namespace trainback
