#include "replay/record/restart.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "replay/record/stored_bundle.h"
#include "replay/verify/launches.h"
#include "replay/verify/peers.h"
#include "replay/verify/portability.h"
#include "replay/verify/record_facts.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

// From the same weights, other kernels move a loss by less than this, even in 16-bit floats.
constexpr double kRoundingOfLoss = 0.05;
// An edit may move it by less than that too, so after one only the rounding of 32 bits is believed.
constexpr double kRoundingAfterEdit = 1e-4;

int64_t end_of_journal_file(const Recording& run) try {
  return run.folder()->journal().end();
} catch (const Damage&) {
  return 0;
}

int64_t end_of_steps(const Recording& run) {
  return std::max(end_of_journal_file(run), run.marker() ? run.marker()->step : 0);
}

// The process may have ended before its device delivered the results of its last steps.
int64_t end_of_read_steps(const Recording& run) {
  int64_t end = end_of_steps(run);
  if (!run.marker()) return end;
  const auto& recent = run.marker()->recent.steps;
  while (recent.contains(end - 1) && is_unread(recent.at(end - 1))) --end;
  return end;
}

// A number or a text of the program's own may be a clock's reading, which never repeats.
bool may_be_time(const State& state, const std::string& path) {
  if (!state.entries().contains(path)) return false;
  const Entry& entry = state.at(path);
  return entry.shape.size() <= 1 &&
         (entry.dtype == DType::kFloat64 || entry.dtype == DType::kUInt8);
}

}  // namespace

bool environment_accepts_changes() {
  const char* given = std::getenv(kOnChangeVariable);  // NOLINT(concurrency-mt-unsafe)
  const std::string_view value = given != nullptr ? given : "";
  if (value.empty() || value == "stop" || value == "accept") return value == "accept";
  throw Error(R"({} is "{}"; it takes "accept" or "stop")", kOnChangeVariable, value);
}

bool is_unstarted_fork(const Recording& run) {
  return run.info().fork && end_of_steps(run) <= run.first();
}

std::optional<int64_t> snapshot_with_steps_to_compare(const Recording& run) {
  if (run.saved_steps().size() < 2 || (!run.marker() && !run.failure())) return std::nullopt;
  const int64_t newest = run.saved_steps().back();
  const int64_t earlier = run.saved_before(newest - 1);
  const std::vector<int64_t> changed = changed_steps(run.info());
  const int64_t following = end_of_read_steps(run) - newest;
  if (following < 0 || following >= kStepsToCompare) return std::nullopt;
  return changed.empty() || changed.back() <= earlier ? std::optional(earlier) : std::nullopt;
}

Restart::Restart(Recording run, int64_t from, const RestartOptions& options, Notify notify)
    : run_(std::move(run)),
      from_(from),
      options_(options),
      notify_(std::move(notify)),
      recorded_(launch_at(run_.info(), kEndless)),
      newest_(options.from ? run_.saved_steps().back() : from),
      file_end_(end_of_journal_file(run_)),
      end_(std::max(from, end_of_steps(run_))) {
  options_.accept = environment_accepts_changes() || options.accept || is_unstarted_fork(run_);
  while (const JournalEntry* last = end_ > from ? recorded_step(end_ - 1) : nullptr) {
    if (!is_unread(*last) && (replaces_last_step_ || !last->metrics.contains(kBreakMetric))) break;
    replaces_last_step_ = true;
    newest_ = std::min(run_.saved_before(--end_), newest_);
  }
}

const JournalEntry* Restart::recorded_step(int64_t step) {
  return window_.entry(run_, step, notify_);
}

bool Restart::is_in_journal_file(int64_t step) {
  return step < file_end_ && recorded_step(step) != nullptr;
}

std::vector<std::string> Restart::other_arithmetic() const {
  if (options_.arithmetic == Arithmetic::kEverywhere || !options_.launch) return {};
  std::vector<std::string> lines =
      excuses_for_other_bits(recorded_.environment, options_.launch->environment, kWasAndIs);
  if (options_.arithmetic == Arithmetic::kNowhere) {
    lines.emplace_back("the GPU's kernels are not deterministic");
  }
  return lines;
}

std::vector<std::string> Restart::edits() const {
  return options_.launch ? describe_edits(recorded_, *options_.launch, kWasAndIs)
                         : std::vector<std::string>();
}

bool Restart::is_rounding(const JournalEntry& recorded, const JournalEntry& repeated) const {
  if (other_arithmetic().empty()) return false;
  const bool is_edited = !edits().empty();
  if (!recorded.loss || !repeated.loss) return !is_edited;
  return std::abs(*recorded.loss - *repeated.loss) <=
         (is_edited ? kRoundingAfterEdit : kRoundingOfLoss) *
             std::max(1.0, std::abs(*recorded.loss));
}

// An edit may have a part in the other bits although the loss does not show it, so it is named too.
RunChange Restart::other_bits() const {
  RunChange change{other_arithmetic()};
  for (std::string& edit : edits()) change.changes.push_back(std::move(edit));
  return change;
}

RunChange Restart::accept_or_stop(const std::vector<std::string>& changes,
                                  bool is_explained) const {
  if (options_.accept) return {changes, true};
  std::vector<std::string> different;
  if (options_.launch) different = describe_differences(recorded_, *options_.launch, kWasAndIs);
  if (!suspects_.empty()) {
    different.push_back(fmt::format("the loop changes {}, which the script does not track",
                                    fmt::join(suspects_, ", ")));
  } else if (different.empty() && !is_explained && options_.arithmetic != Arithmetic::kEverywhere) {
    different.push_back(
        fmt::format("nothing that was recorded, so {}", hidden_state_hint(recorded_.environment)));
  }
  const bool stays_portable =
      options_.launch && is_portable(recorded_.environment) &&
      !other_portable_mode(recorded_.environment, options_.launch->environment);
  throw Error(
      "{} cannot go on from step {}: {}.{}{} The run is unchanged. Fix the cause, choose another "
      "folder, or set {}=accept to continue from step {} with the changed program",
      as_named(run_.path()).string(), from_, fmt::join(changes, "; "),
      different.empty() ? "" : fmt::format(" What is different: {}.", fmt::join(different, "; ")),
      stays_portable ? fmt::format(" {}.", kOutsideTorch) : "", kOnChangeVariable, from_);
}

std::optional<RunChange> Restart::check_start(const std::vector<std::string>& objections,
                                              std::vector<std::string> suspects) {
  suspects_ = std::move(suspects);
  if (!objections.empty()) return accept_or_stop(objections, true);
  if (options_.arithmetic == Arithmetic::kEverywhere || !options_.launch) return std::nullopt;
  // Another number of processes reads other batches, so no step can be compared.
  if (recorded_.environment.processes == options_.launch->environment.processes)
    return std::nullopt;
  return RunChange{other_arithmetic()};
}

std::optional<RunChange> Restart::check_step(int64_t step, const StepReport& report,
                                             const Client& client) {
  const JournalEntry* recorded = step < end_ ? recorded_step(step) : nullptr;
  if (recorded == nullptr) return std::nullopt;
  std::optional<Divergence> found;
  if (!report.failure) {
    found = compare_steps(step, *recorded, report.entry, client);
    verified_steps_ += found || is_unread(*recorded) ? 0 : 1;
  } else if (has_batch(report.entry) && !recorded_.environment.processes) {
    found = compare_data(step, *recorded, report.entry, client);  // A rank has only its share.
  }
  if (!found && report.failure && report.failure->kind == FailureKind::kNonFinite &&
      recorded->loss && std::isfinite(*recorded->loss) &&
      options_.arithmetic != Arithmetic::kNowhere) {
    return accept_or_stop(
        {fmt::format("the loss of step {} was {}, and is now not finite", step, *recorded->loss)});
  }
  if (!found) return std::nullopt;
  if (found->cause == Divergence::Cause::kArithmetic && is_rounding(*recorded, report.entry)) {
    return other_bits();
  }
  return accept_or_stop({found->message});
}

std::optional<RunChange> Restart::check_state(int64_t step, Client& client) {
  const auto saved = run_.load_nearest(step, notify_, loader_for(client));
  if (!saved || saved->step != step) {
    newest_ = step - 1;
    return std::nullopt;
  }
  const State state = client.capture();
  std::vector<std::string> differing = differing_entries(saved->state, state);
  std::erase_if(differing, [&](const std::string& path) { return may_be_time(state, path); });
  if (differing.empty()) return std::nullopt;
  if (!other_arithmetic().empty()) return other_bits();
  return accept_or_stop(
      {fmt::format("state {} differs from its snapshot, first in {}", step, differing.front())});
}

std::vector<std::string> Restart::conclude() {
  if (verified_steps_ > 0) {
    notify_(fmt::format("verified {} repeated step{} against the journal", verified_steps_,
                        verified_steps_ == 1 ? "" : "s"));
    return {};
  }
  if (!suspects_.empty()) {
    notify_(fmt::format(
        "there was no step to repeat and verify, and the script does not track {}, which the "
        "loop changes; `{}` tells whether that matters",
        fmt::join(suspects_, ", "), check_command(recorded_.environment)));
  }
  return other_arithmetic();
}

std::string describe(const RunChange& change, int64_t changed_step) {
  const std::string changes = fmt::format("{}", fmt::join(change.changes, "; "));
  return change.accepted
             ? fmt::format("the run goes on from step {} with a change: {}", changed_step, changes)
             : fmt::format("from step {} on the bits differ from the recording's, since {}",
                           changed_step, changes);
}

void keep_replaced_history(RunWriter& writer, int64_t step, const RunChange& change,
                           const Notify& notify) {
  const RunFolder& run = writer.folder();
  writer.clear_failure();
  for (const PastFailure& past :
       change.accepted ? run.past_failures() : std::vector<PastFailure>()) {
    const Path folder = run.path() / past.path;
    if (past.recorded.failure.step < step || path_exists(folder / kReplacedBundleName)) continue;
    write_bundle(folder / kReplacedBundleName, stored_bundle(Recording::open(folder)));
  }
  if (const std::optional<Path> kept = writer.keep_replaced_steps(step, notify)) {
    notify(fmt::format("the steps that it had recorded from step {} on are kept in {}", step,
                       kept->string()));
  }
}

}  // namespace trainback
