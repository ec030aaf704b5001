#include "replay/recorder.h"

#include <ctime>
#include <utility>

namespace trainback {
namespace {

// A hard crash loses about this much of the journal.
constexpr double kFlushSeconds = 0.25;
// With a marker it loses nothing, as long as that has room for what is unwritten.
constexpr double kMarkedFlushSeconds = 5;

double thread_cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

Recorder::Recorder(RunWriter writer, Client& client, RecordOptions options)
    : Session(client, options.requests), writer_(std::move(writer)), options_(std::move(options)) {
  if (!options_.notify) options_.notify = [](const std::string&) {};
  writer_.absorb_marker(options_.notify);
  if (folder().snapshots().empty()) {
    save();
  } else {
    go_on_from_newest();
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
  saved_step_ = snapshot->step;
  saved_digest_ = snapshot->digest;
  try {
    if (const auto recorded = folder().failure()) earlier_failure_ = recorded->failure.step;
    for (const auto& [number, entry] : folder().journal().read(step() - 1, step()).steps) {
      set_last_loss(entry.loss);
    }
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
    return;
  }
  if (marker_) marker_->complete(number, report.entry);
  unwritten_.steps.emplace_hint(unwritten_.steps.end(), number, std::move(report.entry));
  if (number == earlier_failure_) background_.submit([this] { writer_.clear_failure(); });

  const bool asked = requests() != nullptr && requests()->snapshot.exchange(false);
  if (asked ||
      options_.cadence.due(step(), since_save_.seconds(), stall_seconds_ + write_seconds_)) {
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
  const JournalPart recorded = folder().journal().read(snapshot->step, wanted);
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

void Recorder::save() {
  wait_for_writer();  // At most one copy of the state waits for the disk.
  const Stopwatch stall;
  Snapshot snapshot{step(), client().numerics_version(), client().metrics(), client().capture()};
  snapshot.state.own_all();
  background_.submit([this, snapshot = std::move(snapshot), steps = std::exchange(unwritten_, {})] {
    write(snapshot, steps);
  });
  saved_step_ = step();
  stall_seconds_ = stall.seconds();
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
  background_.submit([this, steps = std::exchange(unwritten_, {})] { write(steps); });
}

void Recorder::write(const Snapshot& snapshot, const JournalPart& steps) {
  const double start = thread_cpu_seconds();
  if (!steps.steps.empty()) write(steps);  // First, so that no snapshot is ahead of the journal.
  saved_digest_ = writer_.add_snapshot(snapshot);
  write({.digests = {{snapshot.step, saved_digest_}}});
  if (options_.cadence.every == 0) {
    std::vector<int64_t> saved;
    for (const SnapshotListing& listed : folder().snapshots()) {
      if (listed.step <= snapshot.step) saved.push_back(listed.step);
    }
    for (const int64_t old : options_.cadence.expendable(saved)) writer_.remove_snapshot(old);
  }
  write_seconds_ = thread_cpu_seconds() - start;
}

void Recorder::write(const JournalPart& part) {
  writer_.write_journal(part, [this](const std::string& note) { notes_.push_back(note); });
}

void Recorder::wait_for_writer() {
  background_.wait();
  for (const std::string& note : std::exchange(notes_, {})) options_.notify(note);
}

}  // namespace trainback
