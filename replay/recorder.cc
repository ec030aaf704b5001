#include "replay/recorder.h"

#include <utility>

#include "replay/cause.h"
#include "replay/fork.h"
#include "snapshot/parallel.h"

namespace trainback {
namespace {

// A hard crash loses about this much of the journal.
constexpr double kFlushSeconds = 0.25;
// With a marker it loses nothing, as long as that has room for what is unwritten.
constexpr double kMarkedFlushSeconds = 5;

std::vector<int64_t> states_to_look_from(const Recording& run) {
  if (!run.failure()) return {};
  const auto& [failure, entry, onset] = *run.failure();
  std::vector<int64_t> states{failure.step, failure.step - 1};
  // It is traced only once the recording has ended, and by then the snapshot might be gone.
  if (failure.kind == FailureKind::kNonFinite) {
    states.push_back(onset ? *onset : state_before_run_up(run));
  }
  return states;
}

}  // namespace

Recorder::Recorder(RunWriter writer, Client& client, RecordOptions options)
    : Session(client, options.requests),
      writer_(std::move(writer)),
      options_(std::move(options)),
      pacer_(options_.cadence),
      keeper_(writer_, options_.cadence, options_.helpers, note_later_) {
  if (!options_.notify) options_.notify = [](const std::string&) {};
  writer_.absorb_marker(options_.notify);
  if (!folder().snapshots().empty()) {
    go_on_from_newest();
  } else if (is_fork(folder().info())) {
    throw Damage("{} is a fork without the state that it starts from; remove it, and fork again",
                 folder().path().string());
  } else {
    save();
  }
}

void Recorder::go_on_from_newest() {
  const auto snapshot = folder().load_nearest(kEndless, options_.notify);
  if (!snapshot) throw Damage("{} has no whole snapshot to go on from", folder().path().string());
  if (options_.until < snapshot->step) {
    throw Error("{} is already at state {}, which is past {}; replay it to see an earlier state",
                folder().path().string(), snapshot->step, options_.until);
  }
  restore(*snapshot);
  keeper_.go_on_from(snapshot->step);
  saved_step_ = snapshot->step;
  saved_digest_ = snapshot->digest;
  try {
    const Recording run(folder());
    if (run.failure()) earlier_failure_ = run.failure()->failure.step;
    failure_states_ = states_to_look_from(run);
    set_last_loss(run.loss_before(step(), options_.notify));
  } catch (const Damage& damage) {
    options_.notify(damage.what());
  }
}

bool Recorder::running() const {
  return !failure() && step() < options_.until && stop_signal() == 0;
}

void Recorder::begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records) {
  if (!marker_) {
    wait_for_writer();  // A crash is replayed from a snapshot, so there has to be one.
    marker_ = writer_.start_marker(step());
  }
  marker_->begin(step(), entry, records);
}

void Recorder::report(StepReport report) {
  const int64_t number = step();
  account_for(report);
  if (report.failure) {
    flush_journal();
    background_.submit([this, recorded = RecordedFailure{*report.failure, report.entry}] {
      writer_.set_failure(recorded);
    });
    wait_for_writer();  // The process may not live long.
    marker_.reset();
    failure_states_ = states_to_look_from(folder());
    return;
  }
  if (marker_) marker_->complete(number, report.entry);
  unwritten_.steps.emplace_hint(unwritten_.steps.end(), number, std::move(report.entry));
  if (earlier_failure_ && number >= *earlier_failure_) {
    background_.submit([this] { writer_.clear_failure(); });
    earlier_failure_.reset();
    failure_states_.clear();
  }
  if (save_is_due()) {
    save();
  } else if (flush_is_due() && background_.idle()) {
    flush_journal();
  }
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
  if (state_intact() && saved_step_ != step()) save();
  flush_journal();
  wait_for_writer();
}

void Recorder::keep_failing_batch(State batch) {
  wait_for_writer();
  writer_.set_failing_batch({.step = step(), .state = std::move(batch)});
}

Outcome Recorder::finish() {
  save_now();
  marker_.reset();
  // The program ends in good order where it once failed, as it may after its last step.
  if (running() && state_intact() && step() == earlier_failure_) writer_.clear_failure();
  Outcome outcome = common_outcome();
  if (saved_step_ == step()) outcome.digest = saved_digest_;
  return outcome;
}

bool Recorder::save_is_due() {
  if (requests() != nullptr && requests()->snapshot.exchange(false)) return true;
  // One that is due by the clock can wait for a slow disk without holding up training.
  return options_.cadence.due_by_count(step()) ||
         (since_save_.seconds() >= pacer_.interval() && background_.idle());
}

void Recorder::save() {
  wait_for_writer();  // At most one copy of the state waits for the disk.
  const Stopwatch stall;
  Arrivals late;
  keeper_.announce(step());
  Snapshot snapshot{step(), client().numerics_version(), client().metrics(),
                    copier_.detach(client().capture_early(late))};
  background_.submit([this, snapshot = std::move(snapshot), steps = std::exchange(unwritten_, {}),
                      needed = failure_states_, late = std::move(late), stalled = stall.seconds()] {
    for (const auto& wait : late) wait();
    const double start = cpu_seconds_with_helpers();
    write(snapshot, steps, needed);
    pacer_.note_cost(stalled + cpu_seconds_with_helpers() - start);
  });
  saved_step_ = step();
  since_save_.restart();
  since_flush_.restart();
}

bool Recorder::flush_is_due() const {
  if (!marker_) return since_flush_.seconds() >= kFlushSeconds;
  return since_flush_.seconds() >= kMarkedFlushSeconds ||
         unwritten_.steps.size() >= StepMarker::kRecentSteps / 2;
}

void Recorder::flush_journal() {
  since_flush_.restart();
  if (unwritten_.steps.empty()) return;
  background_.submit(
      [this, steps = std::exchange(unwritten_, {})] { writer_.write_journal(steps, note_later_); });
}

void Recorder::write(const Snapshot& snapshot, const JournalPart& steps,
                     const std::vector<int64_t>& needed) {
  // First, so that no snapshot is ahead of the journal.
  if (!steps.steps.empty()) writer_.write_journal(steps, note_later_);
  saved_digest_ = keeper_.add(snapshot, needed);
}

void Recorder::wait_for_writer() {
  background_.wait();
  for (const std::string& note : std::exchange(notes_, {})) options_.notify(note);
}

}  // namespace trainback
