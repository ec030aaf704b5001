#include "replay/replayer.h"

#include <algorithm>
#include <utility>

#include "snapshot/digest.h"

namespace trainback {
namespace {

// The journal is read this many steps at a time.
constexpr int64_t kWindow = 2048;

// Turns "train.py:42 in main" into "train.py: in main": whoever debugs a script adds lines to it.
std::string without_line_number(std::string where) {
  const size_t colon = where.find(':');
  if (colon == std::string::npos) return where;
  const size_t digits = colon + 1;
  return where.erase(digits, where.find_first_not_of("0123456789", digits) - digits);
}

// The message may hold an address or a time, so it does not count.
bool same_failure(const Failure& replayed, const Failure& recorded) {
  if (replayed.kind != recorded.kind || replayed.step != recorded.step) return false;
  return recorded.where == kWhereLoss ||
         (without_line_number(replayed.where) == without_line_number(recorded.where) &&
          replayed.records == recorded.records);
}

// A crash, or a batch that could not be made, leaves no hashes to compare.
bool has_batch(const JournalEntry& entry) { return entry.data != BatchHash{} || entry.cursor != 0; }

}  // namespace

Replayer::Replayer(RunFolder run, Client& client, ReplayOptions options)
    : Session(client, options.requests),
      run_(std::move(run)),
      options_(std::move(options)),
      recorded_failure_(run_.failure()),
      marker_(run_.marker()) {
  if (!options_.notify) options_.notify = [](const std::string&) {};
  for (const SnapshotListing& listed : run_.snapshots()) {
    snapshot_files_[listed.step] = run_.path() / listed.path;
  }
  const int64_t end = recorded_end();
  to_ = options_.to.value_or(recorded_failure_ || was_cut_short(end) ? end + 1 : end);
  if (options_.from > end) {
    throw Error("cannot replay from state {}: the run reached only state {}", *options_.from, end);
  }
  if (options_.from > to_) {
    throw Error("cannot replay from state {} back to state {}", *options_.from, to_);
  }
  const auto snapshot =
      run_.load_nearest(options_.from.value_or(std::max<int64_t>(to_ - 1, 0)), options_.notify);
  if (!snapshot) {
    throw Damage("{} has no whole snapshot to start the replay from", run_.path().string());
  }
  restore(*snapshot);
  from_ = options_.from.value_or(step());
  if (options_.verify) last_digest_ = {step(), snapshot->digest};
  if (const JournalEntry* before = step() > 0 ? recorded_step(step() - 1) : nullptr) {
    set_last_loss(before->loss);
  }
}

int64_t Replayer::recorded_end() {
  if (recorded_failure_) return recorded_failure_->failure.step;
  int64_t end = snapshot_files_.empty() ? 0 : snapshot_files_.rbegin()->first;
  if (marker_) end = std::max(end, marker_->step);
  try {
    end = std::max(end, run_.journal().end());
  } catch (const Damage& damage) {
    lose_journal(damage);
  }
  return end;
}

const JournalPart& Replayer::journal_around(int64_t step) {
  const int64_t start = step / kWindow * kWindow;
  if (start == window_start_) return window_;
  window_start_ = start;
  window_ = {};
  try {
    window_ = run_.journal().read(start, std::min(start, kEndless - kWindow) + kWindow);
  } catch (const Damage& damage) {
    lose_journal(damage);
  }
  if (marker_) {  // It is the newer, where a changed program went over steps again.
    for (const auto& [number, entry] : marker_->recent.steps) window_.steps[number] = entry;
  }
  return window_;
}

void Replayer::lose_journal(const Damage& damage) {
  if (!std::exchange(journal_lost_, true)) options_.notify(damage.what());
}

const JournalEntry* Replayer::recorded_step(int64_t step) {
  const auto& steps = journal_around(step).steps;
  const auto place = steps.find(step);
  return place == steps.end() ? nullptr : &place->second;
}

bool Replayer::failure_ahead() const {
  return recorded_failure_ && step() <= recorded_failure_->failure.step &&
         recorded_failure_->failure.step < to_;
}

// A process that was killed or that exited in a step may have been preempted, so that is no
// failure. It may also have run out of memory, so the replay tries that step too.
bool Replayer::was_cut_short(int64_t step) const {
  return marker_ && marker_->under_way && marker_->step == step;
}

std::optional<Outcome> Replayer::outcome_of_crash(const JournalEntry& entry,
                                                  std::span<const RecordOrigin> records) {
  const bool crashed = recorded_failure_ && recorded_failure_->failure.step == step() &&
                       recorded_failure_->failure.kind == FailureKind::kSignal;
  if (!crashed && !was_cut_short(step())) return std::nullopt;
  const JournalEntry& recorded = crashed ? recorded_failure_->entry : marker_->entry;
  std::optional<Divergence> divergence = divergence_;
  if (!divergence && has_batch(recorded) && has_batch(entry)) {
    divergence = compare_data(step(), recorded, entry, client());
  }
  Outcome outcome{.status = divergence ? Status::kDiverged : Status::kFailed,
                  .step = divergence ? divergence->step : step(),
                  .failure = crash_failure(0, {records.begin(), records.end()}),
                  .reproduced = options_.verify && !divergence && unverified_steps_ == 0
                                    ? Reproduced::kIdentical
                                    : Reproduced::kSameFailure,
                  .verified_steps = verified_steps_,
                  .divergence = divergence};
  outcome.failure->step = step();
  return outcome;
}

bool Replayer::running() const {
  if (failure() || step() >= to_ || stop_signal() != 0) return false;
  // With the same data but other bits, the failure may still come back, and that is worth knowing.
  return !divergence_ || (divergence_->cause != Divergence::Cause::kData && failure_ahead());
}

void Replayer::report(StepReport report) {
  const int64_t number = step();
  account_for(report);
  if (!options_.verify || divergence_) return;
  check_step(number, report);
  if (!report.failure && !divergence_) check_state();
}

void Replayer::check_step(int64_t number, const StepReport& report) {
  if (recorded_failure_ && number == recorded_failure_->failure.step) {
    const JournalEntry& recorded = recorded_failure_->entry;
    if (has_batch(recorded)) diverge(compare_data(number, recorded, report.entry, client()));
    return;
  }
  const JournalEntry* recorded = recorded_step(number);
  if (recorded == nullptr) {
    if (!report.failure && !was_cut_short(number)) ++unverified_steps_;
  } else if (report.failure) {
    diverge(compare_data(number, *recorded, report.entry, client()));
    diverge(Divergence{number, Divergence::Cause::kArithmetic,
                       fmt::format("step {} passed when it was recorded, and fails now on the same "
                                   "batch: the program or its settings changed",
                                   number)});
  } else {
    diverge(compare_steps(number, *recorded, report.entry, client()));
    if (!divergence_ && number >= from_) ++verified_steps_;
  }
}

void Replayer::check_state() {
  const auto& digests = journal_around(step()).digests;
  const auto file = snapshot_files_.find(step());
  const bool has_file = file != snapshot_files_.end();
  const bool fails_next = recorded_failure_ && step() == recorded_failure_->failure.step;
  if (!has_file && !digests.contains(step()) && !fails_next) return;

  const State state = client().capture();
  last_digest_ = {step(), digest_of(state)};
  std::optional<Hash128> expected;
  std::vector<std::string> differing;
  if (digests.contains(step())) expected = digests.at(step());
  try {
    if (has_file && !expected) expected = read_snapshot_summary(file->second).digest;
    if (has_file && expected != last_digest_->second) {
      differing = differing_entries(read_snapshot(file->second).state, state);
    }
  } catch (const Error& error) {
    options_.notify(error.what());
  }
  if (!expected) return;
  if (expected == last_digest_->second) {
    unverified_steps_ = 0;
    return;
  }
  const std::string where = differing.empty() ? "" : ", first in " + differing.front();
  diverge(Divergence{step(), Divergence::Cause::kState,
                     fmt::format("state {} differs from its snapshot{}", step(), where)});
}

void Replayer::diverge(std::optional<Divergence> divergence) {
  if (!divergence_) divergence_ = std::move(divergence);
}

std::optional<Reproduced> Replayer::verdict() const {
  const bool exact = options_.verify && !divergence_ && unverified_steps_ == 0;
  if (failure()) {
    if (!recorded_failure_) return divergence_ ? std::optional(Reproduced::kNo) : std::nullopt;
    if (!same_failure(*failure(), recorded_failure_->failure)) return Reproduced::kNo;
    return exact ? Reproduced::kIdentical : Reproduced::kSameFailure;
  }
  if (divergence_ || got_past_failure_ ||
      (recorded_failure_ && step() > recorded_failure_->failure.step)) {
    return Reproduced::kNo;
  }
  return exact && step() == to_ ? std::optional(Reproduced::kIdentical) : std::nullopt;
}

Outcome Replayer::finish() {
  if (running()) {  // The client has no more steps.
    // A program may fail after its last step, or be killed as it looks for another batch.
    const bool failed_here = failure_ahead() && recorded_failure_->failure.step == step();
    const bool ended_here = failed_here ? !has_batch(recorded_failure_->entry) &&
                                              recorded_failure_->failure.records.empty()
                                        : was_cut_short(step());
    if (ended_here) {
      to_ = step();
      got_past_failure_ = failed_here;
    } else if (recorded_step(step()) == nullptr && !failure_ahead()) {
      throw Error("there is no state {}: the run ends at state {}", to_, step());
    } else if (options_.verify) {
      diverge(Divergence{step(), Divergence::Cause::kData,
                         fmt::format("the data changed at step {}: it ends here, and the recorded "
                                     "run went on",
                                     step())});
    }
  }
  Outcome outcome = common_outcome();
  outcome.reproduced = verdict();
  outcome.verified_steps = verified_steps_;
  if (unverified_steps_ > 0) {
    options_.notify(fmt::format("{} steps are not in the journal, and could not be verified",
                                unverified_steps_));
  }
  if (divergence_) {
    outcome.status = Status::kDiverged;
    outcome.step = divergence_->step;
    outcome.divergence = divergence_;
    outcome.loss.reset();
    outcome.metrics.clear();
  } else if (last_digest_ && last_digest_->first == step()) {
    outcome.digest = last_digest_->second;
  } else if (state_intact()) {
    outcome.digest = digest_of(client().capture());
  }
  return outcome;
}

}  // namespace trainback
