#include "replay/changed_data.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "replay/dataset_record.h"
#include "replay/drive.h"

namespace trainback {
namespace {

constexpr size_t kChangesListed = 8;

}  // namespace

DataChanges find_data_changes(const RunInfo& recorded, const Path& folder,
                              std::span<const std::string> names) {
  std::vector<std::string> lines = describe_changes(recorded.data_files, folder, names);
  if (lines.size() > kChangesListed) {
    lines[kChangesListed] = fmt::format("and {} more", lines.size() - kChangesListed);
    lines.resize(kChangesListed + 1);
  }
  return {fmt::format("{}", fmt::join(lines, "; ")),
          !std::ranges::equal(names, recorded.data_files, {}, {}, &DataFile::name)};
}

Outcome replay_on_changed_data(const Recording& recording, Steppable& client,
                               const ReplayOptions& options, const DataChanges& changes,
                               const std::function<Outcome()>& replay) {
  if (!options.verify) return replay();
  Outcome outcome;
  if (changes.other_files) {
    // The cursor counts files, so with other ones no state can be restored.
    outcome.divergence = Divergence{0, Divergence::Cause::kData,
                                    "the data changed at step 0: the files are other ones"};
  } else {
    outcome = replay();
    if (outcome.status == Status::kInterrupted || (options.to && !outcome.divergence)) {
      return outcome;
    }
  }
  std::optional<Divergence> found = outcome.divergence;
  if (!found) found = find_changed_batch(recording, client, options.requests);
  Divergence divergence = found.value_or(Divergence{
      outcome.step, Divergence::Cause::kData,
      fmt::format("the data changed, though not in any batch up to step {}", outcome.step)});
  divergence.message += fmt::format(" ({})", changes.summary);
  const bool same_failure =
      outcome.failure && outcome.reproduced && outcome.reproduced != Reproduced::kNo;
  return {.status = Status::kDiverged,
          .step = divergence.step,
          .failure = outcome.failure,
          .reproduced = same_failure ? Reproduced::kSameFailure : Reproduced::kNo,
          .verified_steps = outcome.divergence ? outcome.verified_steps : std::nullopt,
          .divergence = divergence,
          .findings = std::move(outcome.findings)};
}

}  // namespace trainback
