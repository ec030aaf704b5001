#include "replay/verify/replayer.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <utility>

#include "replay/probes/non_finite_probe.h"
#include "replay/probes/tensor_summary.h"
#include "replay/verify/launches.h"
#include "replay/verify/peers.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

constexpr double kSecondsWorthCaching = 1;

// Turns "train.py:42 in main" into "train.py: in main": whoever debugs a script adds lines to it.
std::string without_line_number(std::string where) {
  const size_t colon = where.find(':');
  if (colon == std::string::npos) return where;
  const size_t digits = colon + 1;
  return where.erase(digits, where.find_first_not_of("0123456789", digits) - digits);
}

// The message may hold an address or a time, so it does not count. Nor does the place of a value
// that is not finite, which depends on how closely one has looked. A replay may find records that
// the recording could not name.
bool same_failure(const Failure& replayed, const Failure& recorded) {
  if (replayed.kind != recorded.kind || replayed.step != recorded.step) return false;
  return recorded.kind == FailureKind::kNonFinite ||
         (without_line_number(replayed.where) == without_line_number(recorded.where) &&
          (recorded.records.empty() || replayed.records == recorded.records));
}

ProbeRequest with_defaults(ProbeRequest probes, const std::optional<RecordedFailure>& recorded) {
  if (!probes.explain_from && recorded && recorded->failure.kind == FailureKind::kNonFinite) {
    probes.explain_from = recorded->failure.step;
  }
  return probes;
}

int64_t count_nans(const Entry& entry) {
  int64_t count = 0;
  visit_values(entry, [&](std::span<const double> values) {
    count += std::ranges::count_if(values, [](double it) { return std::isnan(it); });
  });
  return count;
}

// A NaN that the failing step has left behind stays a NaN when the step is repeated, so no hash
// shows that it was not rewound. `load_earlier` gives the last snapshot.
void refuse_new_nans(const State& rewound,
                     const std::function<std::optional<Snapshot>()>& load_earlier) {
  std::optional<Snapshot> earlier;
  for (const auto& [path, entry] : rewound.entries()) {
    const int64_t count = float_layout(entry.dtype) ? count_nans(entry) : 0;
    if (count == 0) continue;
    if (!earlier) earlier = load_earlier();
    if (!earlier || !earlier->state.entries().contains(path) ||
        count_nans(earlier->state.at(path)) < count)
      throw Error("the origin of a NaN in {} is not visible", path);
  }
}

}  // namespace

std::string shortfall_of(const Shortcut& start, const Outcome& outcome, bool is_verified) {
  const std::optional<Explanation>& found = outcome.probe_results.explanation;
  if (start.is_rewound && found && is_passed_on(*found)) return "the NaN's origin is not visible";
  if (!is_verified || outcome.status == Status::kInterrupted) return "";
  if (start.is_rewound && outcome.reproduced == Reproduced::kIdentical) return "";
  if (outcome.divergence) return outcome.divergence->message;
  if (!start.is_rewound) return "";
  if (!outcome.failure) return "the step does not fail";
  return outcome.reproduced == Reproduced::kNo ? "the step fails in another way"
                                               : "the failure cannot be verified";
}

Replayer::Replayer(Recording run, Client& client, ReplayerOptions options)
    : Session(client, options.requests),
      run_(std::move(run)),
      options_(std::move(options)),
      probes_(with_defaults(options_.probes, run_.failure())) {
  if (!options_.notify) options_.notify = [](const std::string&) {};
  const std::optional<int64_t> from = choose_stretch();
  const SnapshotLoader load = loader_for(client);
  const auto snapshot = options_.shortcut
                            ? load(options_.shortcut->file)
                            : run_.load_nearest(from.value_or(std::max(to_ - 1, run_.first())),
                                                options_.notify, load);
  if (!snapshot) {
    throw Damage("{} has no whole snapshot to start the replay from", run_.path().string());
  }
  if (starts_rewound()) {
    refuse_new_nans(snapshot->state,
                    [&] { return run_.load_nearest(snapshot->step, options_.notify, load); });
  }
  restore(*snapshot);
  from_ = from.value_or(step());
  if (options_.verify) stay_within_one_history();
  const bool is_rewound = options_.shortcut && options_.shortcut->is_rewound;
  if (options_.verify && !is_rewound) last_digest_ = {step(), snapshot->digest};
  set_last_loss(run_.loss_before(step(), options_.notify));
  arrive(&*snapshot);
}

// Sets `to_`. Returns the first state to verify, or nothing to start at the last snapshot before
// `to_`.
std::optional<int64_t> Replayer::choose_stretch() {
  const int64_t first = run_.first();
  const int64_t end = run_.end();
  // A process that was killed or that exited in a step may have been preempted, so that is no
  // failure. It may also have run out of memory, so the replay tries that step too.
  const int64_t whole = recorded_failure() || run_.was_cut_short(end) ? end + 1 : end;
  to_ = options_.to.value_or(whole);
  if (run_.has_batches() && to_ > whole) {
    if (!options_.may_end_early)
      throw Error("there is no state {}: the bundle ends before it", to_);
    to_ = whole;
  }
  if (to_ < first) throw Error("there is no state {}: the run starts at state {}", to_, first);
  std::optional<int64_t> from = options_.from;
  if (from > end) {
    throw Error("cannot replay from state {}: the run reached only state {}", *from, end);
  }
  if (from > to_) throw Error("cannot replay from state {} back to state {}", *from, to_);
  if (from && from < first) {
    options_.notify(fmt::format("the replay starts at state {}, which is the first here", first));
  }
  if (!from && !options_.probes.break_when.empty()) from = first;
  if (!from && !options_.verify && recorded_failure() &&
      recorded_failure()->onset.value_or(to_) < to_) {
    from = recorded_failure()->onset;
  }
  return from ? std::optional(std::max(*from, first)) : std::nullopt;
}

void Replayer::stay_within_one_history() {
  const std::vector<int64_t> changed = changed_steps(run_.info());
  const auto next = std::ranges::upper_bound(changed, step());
  if (next == changed.end() || *next > to_) return;
  if (*next < from_) {
    throw Error(
        "cannot replay from state {}: the run changed at step {}, and no snapshot is left between "
        "the two; start at a later snapshot",
        from_, *next);
  }
  if (*next < to_) {
    options_.notify(fmt::format(
        "the run changed at step {}, so the steps before and after it are replayed separately",
        *next));
  }
  changed_step_ = to_ = *next;
}

// A step that the run has got past may fail here as it once did.
void Replayer::expect_past_failure(const Failure& failure) {
  if (recorded_failure() && recorded_failure()->failure.step == failure.step) return;
  std::optional<Recording> past = run_.at_past_failure(failure.step);
  if (past && same_failure(failure, past->failure()->failure)) run_ = std::move(*past);
}

void Replayer::arrive(const Snapshot* restored) {
  const bool kept =
      options_.keep_state && std::ranges::count(options_.probes.keep_states, step()) > 0;
  if (kept || (step() >= from_ && probes_.wants_state())) {
    Snapshot here = restored != nullptr ? *restored
                                        : Snapshot{step(), client().numerics_version(),
                                                   client().metrics(), client().capture()};
    if (step() >= from_) probes_.at_state(step(), here.state);
    if (kept && restored == nullptr) here.digest = digest_of(here.state);
    if (kept) options_.keep_state(here);
  }
  if (probes_.stopped() || (options_.seconds && clock_.seconds() > *options_.seconds)) {
    to_ = step();
  }
  prepare_step();
}

void Replayer::prepare_step() {
  step_options_ = {};
  if (Replayer::running()) {
    if (step() >= from_) step_options_ = probes_.before_step(step());
    step_options_.batch = run_.batch(step());
  }
  client().prepare_step(step_options_);
  const bool fails_next =
      recorded_failure() ? recorded_failure()->failure.step == step() : run_.was_cut_short(step());
  if (!fails_next || !Replayer::running()) return;
  if (options_.before_crash && run_.crashed()) {
    options_.before_crash(*outcome_of_crash(
        {}, recorded_failure() ? recorded_failure()->failure.records : run_.marker()->records));
  }
  if (options_.probes.trap) std::raise(SIGTRAP);  // The debugger stops here. The step comes next.
}

const JournalEntry* Replayer::recorded_step(int64_t step) {
  return window_.entry(run_, step, options_.notify);
}

bool Replayer::failure_ahead() const {
  return recorded_failure() && step() <= recorded_failure()->failure.step &&
         recorded_failure()->failure.step < to_;
}

std::optional<Outcome> Replayer::outcome_of_crash(const JournalEntry& entry,
                                                  std::span<const RecordOrigin> records) {
  const bool crashed = recorded_failure() && recorded_failure()->failure.step == step() &&
                       recorded_failure()->failure.kind == FailureKind::kSignal;
  // A rank's failure leaves the others cut short.
  if (recorded_failure() ? !crashed : !run_.was_cut_short(step())) return std::nullopt;
  const JournalEntry& recorded = crashed ? recorded_failure()->entry : run_.marker()->entry;
  std::optional<Divergence> divergence = divergence_;
  if (!divergence && has_batch(recorded) && has_batch(entry)) {
    divergence = compare_data(step(), recorded, entry, client());
  }
  Outcome outcome{
      .status = divergence ? Status::kDiverged : Status::kFailed,
      .step = divergence ? divergence->step : step(),
      .failure = crash_failure(0, {records.begin(), records.end()}),
      .reproduced = !divergence && is_exact() ? Reproduced::kIdentical : Reproduced::kSameFailure,
      .verified_steps = verified_steps_,
      .divergence = divergence};
  outcome.failure->step = step();
  outcome.probe_results = probes_.results();
  outcome.probe_results.batches[step()] = outcome.failure->records;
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
  if (report.failure) expect_past_failure(*report.failure);
  if (number >= from_) probes_.after_step(number, report, client());
  if (report.batch && options_.keep_batch) options_.keep_batch(number, *report.batch);
  if (options_.verify && !divergence_) check_step(number, report);
  if (report.failure) return prepare_step();
  if (options_.verify && !divergence_ && step() != changed_step_) check_state();
  if (step() == options_.cache_at) cache_state();
  if (!since_first_step_) since_first_step_.emplace();
  arrive(nullptr);
}

void Replayer::cache_state() try {
  if (!is_exact() || !since_first_step_ || since_first_step_->seconds() < kSecondsWorthCaching)
    return;
  write_snapshot(options_.cache_file,
                 {step(), client().numerics_version(), client().metrics(), client().capture()});
} catch (const Error&) {
  return;  // As on a full disk. The replay needs no cache.
}

// No verified step may lie between a shortcut and the failure, so the failing step has to show more
// than its batch. docs/format.md says what its entry holds.
void Replayer::check_shortcut(const JournalEntry& recorded, const JournalEntry& replayed) {
  if ((recorded.rng != 0 && recorded.rng != replayed.rng) ||
      (starts_rewound() && recorded.update != replayed.update)) {
    diverge(Divergence{step(), Divergence::Cause::kState, "the step fails in another state"});
  }
}

void Replayer::check_step(int64_t number, const StepReport& report) {
  if (recorded_failure() && number == recorded_failure()->failure.step) {
    const JournalEntry& recorded = recorded_failure()->entry;
    if (has_batch(recorded)) diverge(compare_data(number, recorded, report.entry, client()));
    if (options_.shortcut && report.failure) check_shortcut(recorded, report.entry);
    return;
  }
  const JournalEntry* recorded = recorded_step(number);
  if (recorded == nullptr) {
    if (!report.failure && !run_.was_cut_short(number)) ++unverified_steps_;
  } else if (report.failure) {
    diverge(compare_data(number, *recorded, report.entry, client()));
    note_difference(
        Divergence{number, Divergence::Cause::kArithmetic,
                   fmt::format("step {} passed when it was recorded, and fails now on the same "
                               "batch: the program or its settings changed",
                               number)});
  } else {
    note_difference(compare_steps(number, *recorded, report.entry, client()));
    if (!divergence_ && !other_bits_from_ && number >= from_) ++verified_steps_;
  }
}

void Replayer::check_state() {
  const auto& digests = window_.around(run_, step(), options_.notify).digests;
  const bool has_file = run_.is_saved(step());
  const bool fails_next = recorded_failure() && step() == recorded_failure()->failure.step;
  if (!has_file && !digests.contains(step()) && !fails_next) return;

  const State state = client().capture();
  last_digest_ = {step(), digest_of(state)};
  std::optional<Hash128> expected;
  std::vector<std::string> differing;
  if (digests.contains(step())) expected = digests.at(step());
  try {
    if (has_file && !expected) expected = run_.summary_of(step()).digest;
    if (has_file && expected != last_digest_->second) {
      const auto saved = run_.load_nearest(step(), options_.notify, loader_for(client()));
      if (saved && saved->step == step()) differing = differing_entries(saved->state, state);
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
  note_difference(Divergence{step(), Divergence::Cause::kState,
                             fmt::format("state {} differs from its snapshot{}", step(), where)});
}

void Replayer::diverge(std::optional<Divergence> divergence) {
  if (!divergence_) divergence_ = std::move(divergence);
}

void Replayer::note_difference(std::optional<Divergence> difference) {
  if (difference && options_.other_processor && difference->cause != Divergence::Cause::kData) {
    other_bits_from_ = other_bits_from_.value_or(difference->step);
  } else {
    diverge(std::move(difference));
  }
}

bool Replayer::is_exact() const {
  return options_.verify && !divergence_ && !other_bits_from_ && unverified_steps_ == 0;
}

std::optional<Reproduced> Replayer::verdict() const {
  const bool exact = is_exact();
  if (failure()) {
    if (!recorded_failure()) return divergence_ ? std::optional(Reproduced::kNo) : std::nullopt;
    if (!same_failure(*failure(), recorded_failure()->failure)) return Reproduced::kNo;
    return exact ? Reproduced::kIdentical : Reproduced::kSameFailure;
  }
  if (divergence_ || got_past_failure_ ||
      (recorded_failure() && step() > recorded_failure()->failure.step)) {
    return Reproduced::kNo;
  }
  return exact && step() == to_ ? std::optional(Reproduced::kIdentical) : std::nullopt;
}

// The client has no more steps.
void Replayer::judge_early_end() {
  // A program may fail after its last step, or be killed as it looks for another batch.
  const bool failed_here = failure_ahead() && recorded_failure()->failure.step == step();
  const bool ended_here = failed_here ? !has_batch(recorded_failure()->entry) &&
                                            recorded_failure()->failure.records.empty()
                                      : run_.was_cut_short(step());
  if (ended_here || (options_.may_end_early && !failure_ahead())) {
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

void Replayer::explain(Outcome& outcome) const {
  if (!outcome.failure || outcome.failure->kind != FailureKind::kNonFinite) {
    outcome.probe_results.explanation.reset();
    return;
  }
  auto& found = outcome.probe_results.explanation;
  if (found && !options_.explains_itself) {
    refine(*outcome.failure, *found);
  } else if (found && is_in_model_input(*found)) {
    outcome.failure->where = "the data";
    outcome.failure->message = fmt::format("{} holds {} in step {}, before the model has used it",
                                           found->made, found->value, found->step);
  } else if (found && found->phase != Phase::kInput && found->operation != outcome.failure->where) {
    found.reset();
  }
  // Tracing it back took more than these steps, and need not be done again.
  if (outcome.reproduced == Reproduced::kIdentical && recorded_failure()->onset) {
    outcome.failure->records = recorded_failure()->failure.records;
    outcome.onset = recorded_failure()->onset;
  }
}

Outcome Replayer::finish() {
  if (running()) judge_early_end();
  client().prepare_step(step_options_ = {});
  Outcome outcome = common_outcome();
  outcome.reproduced = verdict();
  outcome.verified_steps = verified_steps_;
  outcome.probe_results = probes_.finish(options_.notify);
  explain(outcome);
  if (unverified_steps_ > 0) {
    options_.notify(fmt::format("{} steps are not in the journal, and could not be verified",
                                unverified_steps_));
  }
  if (other_bits_from_) {
    outcome.unverified = fmt::format(
        "the steps from {} on are not verified: they give other bits on this processor ({})",
        *other_bits_from_, *options_.other_processor);
  }
  if (divergence_) {
    outcome.status = Status::kDiverged;
    outcome.step = divergence_->step;
    outcome.divergence = divergence_;
    outcome.loss.reset();
    outcome.metrics.clear();
  } else if (outcome.probe_results.stop && !outcome.failure) {
    outcome.step = outcome.probe_results.stop->step;  // The client is one state further on.
    outcome.metrics.clear();
  } else if (last_digest_ && last_digest_->first == step()) {
    outcome.digest = last_digest_->second;
  } else if (state_intact()) {
    outcome.digest = digest_of(client().capture());
  }
  return outcome;
}

ReplayerOptions keeping_in(ReplayOutput& output, ReplayerOptions options) {
  options.keep_state = [&output](const Snapshot& snapshot) {
    (output.states[snapshot.step] = snapshot).state.own_all();
  };
  options.keep_batch = [&output](int64_t step, const State& batch) {
    (output.batches[step] = batch).own_all();
  };
  return options;
}

ReplayOutput replay_client(const Recording& run, Steppable& client,
                           const ReplayerOptions& options) {
  ReplayOutput output;
  Replayer replayer(run, client, keeping_in(output, options));
  output.outcome = drive(replayer, client);
  return output;
}

}  // namespace trainback
