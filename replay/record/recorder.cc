#include "replay/record/recorder.h"

#include <algorithm>
#include <utility>

#include "base/parallel.h"
#include "replay/privacy/secrets.h"
#include "replay/verify/launches.h"
#include "replay/verify/loss_spike.h"
#include "snapshot/run/bookmark.h"

namespace trainback {
namespace {

// A crash loses nothing meanwhile, as long as the marker has room for what is unwritten.
constexpr double kFlushSeconds = 5;
// A scheduler's kill soon follows its stop signal, so after a step this slow no further step is
// run.
constexpr double kSlowStepSeconds = 2;
constexpr uint64_t kSmallState = uint64_t{16} << 20;

std::vector<int64_t> states_to_look_from(const Recording& run) {
  if (!run.failure()) return {};
  const auto& [failure, entry, onset, quoted] = *run.failure();
  std::vector<int64_t> states{failure.step, failure.step - 1};
  // A NaN is traced only after the recording ends, so keep the snapshot that the trace will need.
  if (failure.kind == FailureKind::kNonFinite) {
    states.push_back(onset ? *onset : state_before_loss_spike(run));
  }
  return states;
}

}  // namespace

Recorder::Recorder(RunWriter writer, Client& client, RecordOptions options)
    : Session(client, options.requests),
      writer_(std::move(writer)),
      options_(std::move(options)),
      timer_(options_.cadence),
      keeper_(writer_, options_.cadence, options_.helpers, client.peers(), note_later_) {
  if (!options_.notify) options_.notify = [](const std::string&) {};
  if (!folder().snapshots().empty()) {
    go_on_from_snapshot();
  } else if (folder().info().fork) {
    throw Damage("{} is a fork without the state that it starts from; remove it, and fork again",
                 folder().path().string());
  } else {
    end_restart(0, {});
    save(Waiter::kCaller);  // The first step waits for it.
  }
}

void Recorder::go_on_from_snapshot() {
  const auto snapshot = folder().load_nearest(options_.restart.from.value_or(kEndless),
                                              options_.notify, loader_for(client()));
  if (!snapshot) throw Damage("{} has no whole snapshot to go on from", folder().path().string());
  if (options_.until < snapshot->step) {
    throw Error("{} is already at state {}, which is past {}; replay it to see an earlier state",
                folder().path().string(), snapshot->step, options_.until);
  }
  restore(*snapshot);
  keeper_.go_on_from(snapshot->step);
  saved_step_ = snapshot->step;
  saved_digest_ = snapshot->digest;
  const Recording run = Recording::despite_damage(folder(), options_.notify);
  if (run.failure()) earlier_failure_ = run.failure()->failure.step;
  failure_states_ = states_to_look_from(run);
  set_last_loss(run.loss_before(step(), options_.notify));
  restart_.emplace(run, step(), options_.restart, options_.notify);
}

void Recorder::check_start(const std::vector<std::string>& objections,
                           std::vector<std::string> suspects) {
  if (!restart_) return;
  check([&] { return restart_->check_start(objections, std::move(suspects)); },
        !objections.empty());
}

void Recorder::check(const std::function<std::optional<RunChange>()>& compare,
                     bool replaces_state) {
  refused_ = true;  // If it throws.
  std::optional<RunChange> change = compare();
  refused_ = false;
  if (!change) return;
  take_over_files();
  const int64_t changed_step = replaces_state ? step() : saved_step_;
  options_.notify(describe(*change, changed_step));
  write_now([&] { keep_replaced_history(writer_, step(), *change, note_later_); });
  end_restart(changed_step, change->changes);
  write_now([&] { writer_.cut_history(step(), note_later_); });
  earlier_failure_.reset();
  failure_states_.clear();
  if (!replaces_state) return;
  keeper_.replace_newest();
  saved_step_ = -1;
  save(Waiter::kCaller);
  wait_for_writer();
}

void Recorder::check_state() {
  if (!restart_->has_snapshot(step())) return;
  check([&] { return restart_->check_state(step(), client()); }, true);
  if (!restart_ || !restart_->has_snapshot(step())) return;
  keeper_.go_on_from(saved_step_ = step());
  saved_digest_ = read_snapshot_summary(folder().snapshot_file(step())).digest;
}

// From here on the run's files are this process's to change.
void Recorder::take_over_files() {
  if (std::exchange(has_taken_over_, true)) return;
  write_held_snapshot();
  flush_journal();
  write_now([&] { writer_.absorb_marker(note_later_); });
  if (restart_ && !repeating() && restart_->replaces_last_step()) {
    write_now([&] { writer_.cut_history(step(), note_later_); });
  }
}

void Recorder::end_restart(int64_t first_own_step, std::vector<std::string> changes) {
  take_over_files();
  restart_.reset();
  if (!options_.restart.launch && changes.empty()) return;
  RunInfo info = folder().info();
  Launch launch = options_.restart.launch.value_or(launch_at(info, first_own_step));
  launch.step = first_own_step;
  launch.changes = std::move(changes);
  if (add_launch(info, launch, options_.restart.source_texts)) {
    write_now([&] { writer_.set_info(info); });
  }
}

bool Recorder::running() const {
  return !failure() && !refused_ && !wound_down_ && step() < options_.until;
}

void Recorder::begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records) {
  if (repeating() || refused_) return;
  if (!marker_) {
    take_over_files();
    // This also waits for the first snapshot, from which a crash would be replayed.
    write_now([&] { marker_ = writer_.start_marker(step()); });
  }
  marker_->begin(step(), entry, records);
}

void Recorder::report(StepReport report) {
  if (refused_) throw Error("the restart has been refused, so no step can follow");
  const int64_t number = step();
  if (repeating()) check([&] { return restart_->check_step(number, report, client()); }, false);
  if (restart_ && (report.failure || !repeating())) end_restart(number, restart_->conclude());
  if (!marker_ && !report.failure) begin_step({}, {});
  account_for(report);
  if (report.failure) {
    record_failure(report);
    marker_.reset();
    at_signal_.reset();
    failure_states_ = states_to_look_from(folder());
    return;
  }
  if (marker_) marker_->complete(number, report.entry);
  if (!restart_ || !restart_->is_in_journal_file(number)) {
    unwritten_.steps.emplace_hint(unwritten_.steps.end(), number, std::move(report.entry));
  }
  if (restart_) check_state();
  if (restart_ && !repeating()) end_restart(step(), restart_->conclude());
  after_step();
}

void Recorder::drop_rewound_state() {
  if (std::exchange(has_rewound_state_, false)) submit([this] { writer_.remove_rewound_state(); });
}

void Recorder::after_step() {
  if (!restart_ && step() > earlier_failure_) drop_rewound_state();
  if (!restart_ && earlier_failure_ && step() > *earlier_failure_) {
    submit([this] { writer_.clear_failure(); });
    earlier_failure_.reset();
    failure_states_.clear();
  }
  if (at_signal_) {
    wound_down_ =
        step() >= at_signal_->step + kStepsToCompare || since_save_.seconds() >= kSlowStepSeconds;
  } else if (stop_signal() != 0) {
    save();
    at_signal_ = common_outcome();
  } else if (save_is_due()) {
    save();
  } else if (!restart_ && flush_is_due() && background_.idle()) {
    const auto& steps = unwritten_.steps;
    const auto unread = std::ranges::find_if(steps, [](auto& it) { return is_unread(it.second); });
    flush_journal(unread == steps.end() ? kEndless : unread->first);
  }
}

void Recorder::amend(int64_t number, JournalEntry entry) {
  const auto known = unwritten_.steps.find(number);
  if (known == unwritten_.steps.end()) return;  // A failure has had it written as it was.
  if (marker_) marker_->amend(number, entry);
  if (number + 1 == step()) set_last_loss(entry.loss);
  known->second = std::move(entry);
}

void Recorder::take_back(int64_t number) {
  if (number >= step() || number < saved_step_) return;
  const bool is_written = !unwritten_.steps.contains(number);
  unwritten_.steps.erase(unwritten_.steps.lower_bound(number), unwritten_.steps.end());
  if (marker_) marker_->begin(number, {}, {});
  if (is_written) write_now([&] { writer_.cut_history(number, note_later_); });
  arrive_at(number);
}

bool Recorder::note_failure(StepReport report) {
  report.failure.value().step = step();
  if (repeating()) check([&] { return restart_->check_step(step(), report, client()); }, false);
  if (repeating()) return false;
  if (restart_) end_restart(step(), restart_->conclude());
  record_failure(report);
  earlier_failure_ = step();
  return true;
}

void Recorder::record_failure(const StepReport& report) {
  flush_journal();
  const RecordedFailure recorded{.failure = report.failure.value(),
                                 .entry = report.entry,
                                 .quoted = Secrets(options_.command).quoted_by(*report.failure)};
  write_now([&] { writer_.set_failure(recorded); });
}

void Recorder::rebuild_state(Steppable& steppable) {
  if (state_intact()) return;
  const int64_t wanted = step();
  const auto snapshot = folder().load_nearest(wanted, options_.notify);
  if (!snapshot) return;
  const JournalPart recorded = Recording(folder()).journal(snapshot->step, wanted, options_.notify);
  steppable.restore(snapshot->state);
  for (int64_t number = snapshot->step; number < wanted; ++number) {
    const StepReport again = steppable.step();
    const auto entry = recorded.steps.find(number);
    if (again.failure || entry == recorded.steps.end() ||
        compare_steps(number, entry->second, again.entry, steppable)) {
      options_.notify(
          fmt::format("state {} is not saved, since step {} does not repeat", wanted, number));
      return;
    }
  }
  arrive_at(wanted);
}

void Recorder::save_now() {
  if (refused_) return;
  if (state_intact() && !at_signal_) save(Waiter::kCaller);
  if (!repeating()) flush_journal();
  wait_for_writer();
}

void Recorder::save_bookmark() {
  if (refused_ || repeating() || at_signal_) return;
  if (saved_step_ != step()) {
    if (requests() != nullptr) requests()->snapshot = true;
    return;
  }
  take_over_files();
  const State state = client().capture();
  write_now([&] { writer_.set_bookmark(make_bookmark(folder(), step(), state)); });
}

void Recorder::keep_failing_batch(State batch) {
  const Snapshot kept{.step = step(), .state = std::move(batch)};
  write_now([&] { writer_.set_failing_batch(kept); });
}

bool Recorder::wants_rewound_state() const {
  return !refused_ && !repeating() && !at_signal_ && saved_step_ != step();
}

bool Recorder::keep_rewound_state(State state) {
  take_over_files();
  wait_for_writer();
  uint64_t bytes = 0;
  for (const auto& [path, entry] : state.entries()) bytes += entry.bytes.size();
  if (bytes > free_bytes(folder().path()) / 2) return false;  // The failure has to fit after it.
  for (const SnapshotListing& it : folder().snapshots()) bytes += it.bytes;
  if (options_.cadence.budget > 0 && bytes > options_.cadence.budget) return false;
  has_rewound_state_ = true;
  writer_.set_rewound_state({step(), client().numerics_version(), {}, std::move(state)});
  return true;
}

Outcome Recorder::finish() {
  if (refused_) return common_outcome();
  if (!repeating()) take_over_files();
  save_now();
  write_held_snapshot();
  wait_for_writer();
  // Keeping the marker tells the next start that the run was cut off with no step to compare.
  if (marker_ && stop_signal() != 0 && step() == saved_step_ &&
      options_.restart.arithmetic != Arithmetic::kEverywhere) {
    marker_->leave_at(step());
  }
  marker_.reset();
  // The program has ended normally at the state where it once failed, so that failure is over.
  if (running() && stop_signal() == 0 && !repeating() && state_intact() &&
      step() == earlier_failure_) {
    write_now([&] { writer_.clear_failure(); });
  }
  if (has_rewound_state_ && !repeating() && !folder().failure()) writer_.remove_rewound_state();
  writer_.upload();
  Outcome outcome = at_signal_.value_or(common_outcome());
  if (saved_step_ == outcome.step) outcome.digest = saved_digest_;
  return outcome;
}

bool Recorder::save_is_due() {
  if (requests() != nullptr && requests()->snapshot.exchange(false)) return true;
  if (!repeating() && is_save_put_off_) return true;
  // A snapshot that is due by the clock waits for an idle writer, so a slow disk does not stall
  // training.
  return options_.cadence.due_by_count(step()) ||
         (!restart_ && since_save_.seconds() >= timer_.interval() && background_.idle());
}

// A small state is always copied, so that its write can be held back or run beside a step.
bool Recorder::writes_in_place(const State& state, Waiter waiter) {
  const uint64_t bytes = lent_bytes(state);
  const bool is_shared = options_.helpers != nullptr || has_remote_values(state);
  if (bytes < kSmallState || is_shared) return false;
  if (waiter == Waiter::kCaller && !repeating()) return true;
  if (copier_.make_room_for(state)) return false;
  if (!std::exchange(told_of_memory_, true)) {
    options_.notify(fmt::format(
        "there is too little memory for a copy of the state ({} MiB), so training waits while a "
        "snapshot is written",
        bytes >> 20));
  }
  return true;
}

// Not even an interruption may let the client change what is being written.
void Recorder::wait_while_lent() try { wait_for_writer(); } catch (...) {
  background_.wait();
  throw;
}

void Recorder::save(Waiter waiter) {
  if (restart_ && restart_->has_later_snapshot(step())) return;
  if (saved_step_ == step()) return;
  write_held_snapshot();
  wait_for_writer();  // At most one copy of the state waits for the disk.
  const Stopwatch stall;
  PendingCopies late;
  std::vector<int64_t> needed = failure_states_;
  if (const auto changed = changed_steps(folder().info()); !changed.empty()) {
    needed.push_back(changed.back());
  }
  keeper_.protect(std::move(needed));
  keeper_.announce(step());
  State state = client().capture_early(late);
  const bool in_place = writes_in_place(state, waiter);
  is_save_put_off_ = in_place && repeating() && waiter == Waiter::kNobody && stop_signal() == 0;
  if (is_save_put_off_) return;
  Snapshot snapshot{step(), client().numerics_version(), client().metrics(),
                    in_place ? std::move(state) : copier_.detach(state)};
  held_snapshot_ = [this, snapshot = std::move(snapshot), steps = std::exchange(unwritten_, {}),
                    late = std::move(late), stall, stalled = stall.seconds(), in_place] {
    for (const auto& wait : late) wait();
    const double start = cpu_seconds_with_helpers();
    // First, so that no snapshot is ahead of the journal.
    if (!steps.steps.empty()) keeper_.with_room([&] { writer_.write_journal(steps, note_later_); });
    saved_digest_ = keeper_.add(snapshot);
    copier_.rest();
    timer_.note_cost(in_place ? stall.seconds() : stalled + cpu_seconds_with_helpers() - start);
  };
  if (in_place || !repeating()) write_held_snapshot();
  if (in_place) wait_while_lent();
  saved_step_ = step();
  since_save_.restart();
  since_flush_.restart();
}

void Recorder::write_held_snapshot() {
  if (held_snapshot_) background_.submit(std::exchange(held_snapshot_, {}));
}

bool Recorder::flush_is_due() const {
  return since_flush_.seconds() >= kFlushSeconds ||
         unwritten_.steps.size() >= StepMarker::kRecentSteps / 2;
}

void Recorder::flush_journal(int64_t end) {
  since_flush_.restart();
  JournalPart steps = std::exchange(unwritten_, {});
  while (!steps.steps.empty() && steps.steps.rbegin()->first >= end) {
    unwritten_.steps.insert(steps.steps.extract(std::prev(steps.steps.end())));
  }
  if (steps.steps.empty()) return;
  submit([this, steps = std::move(steps)] { writer_.write_journal(steps, note_later_); });
}

void Recorder::submit(std::function<void()> write) {
  background_.submit([this, write = std::move(write)] { keeper_.with_room(write); });
}

void Recorder::write_now(const std::function<void()>& write) {
  wait_for_writer();
  keeper_.with_room(write);
  wait_for_writer();  // For its notes.
}

void Recorder::wait_for_writer() {
  if (Peers* peers = client().peers()) peers->wait_until([this] { return background_.idle(); });
  background_.wait();
  for (const std::string& note : std::exchange(notes_, {})) options_.notify(note);
}

}  // namespace trainback
