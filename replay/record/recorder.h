// Records a run: a journal entry for each step, snapshots at a cadence, and the failure if there is
// one. The writing happens beside training, and a write that fails throws from a later call.
//
// In a run that has steps beyond its snapshot, those are repeated first, and nothing is written
// until they have matched. See Restart.
#pragma once

#include "replay/record/background_writer.h"
#include "replay/record/restart.h"
#include "replay/record/snapshot_keeper.h"
#include "replay/record/snapshot_timer.h"
#include "replay/record/state_copier.h"
#include "replay/verify/session.h"

namespace trainback {

struct RecordOptions {
  Cadence cadence;
  int64_t until = kEndless;  // Stop at this state.
  Requests* requests = nullptr;
  Notify notify;
  SnapshotHelpers* helpers = nullptr;
  RestartOptions restart;
  std::vector<std::string> command;  // Unmasked, to find what a failure's message quotes of it.
};

class Recorder : public Session {
 public:
  // Restores the run's newest whole snapshot. In a run without snapshots, the client must be at
  // state 0, and that is saved.
  Recorder(RunWriter writer, Client& client, RecordOptions options);

  // Call once a program is fully restored. See Restart::check_start(). If the objections are
  // accepted, the client's state replaces the snapshot.
  void check_start(const std::vector<std::string>& objections, std::vector<std::string> suspects);

  // After a stop signal it saves, and runs on for a step or two that a restart can compare.
  bool running() const override;
  // Throws if a repeated step differs. The run is then unchanged, and the recording is over.
  void report(StepReport report) override;

  // Whether the next step is one that the run has already.
  bool repeating() const { return restart_ && step() < restart_->end(); }

  // Notes the batch of the step that starts, so that a crash in it is known. See StepMarker.
  void begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records) override;

  // Records a failure that the program may still catch, after which it would report the step as
  // complete. Returns false if the run already has that step.
  bool note_failure(StepReport report);

  // Completes a recent step that was reported as unread. The client has to complete them all before
  // its capture() returns, so that no snapshot is ahead of a step that may yet prove to have
  // failed.
  void amend(int64_t number, JournalEntry entry);

  // Forgets the steps from an unread one on, so that its failure can be reported.
  void take_back(int64_t number);

  // Saves the present state, unless that is done. On return everything new is durable.
  void save_now();

  // Saves the client's state as the bookmark of this step's snapshot; see bookmark.h. If the step
  // has no snapshot, the next one gets one. On return the bookmark is durable.
  void save_bookmark();

  // Keeps the batch of the step that failed, for a client that cannot read it again by itself.
  void keep_failing_batch(State batch);

  // For a client that can put together the state before a step that fails, or is about to. It is no
  // snapshot, and goes when the run gets past that step. See Shortcut.
  bool wants_rewound_state() const;
  bool keep_rewound_state(State state);  // False if there is no room for it.

  // Saves the state unless a failed step spoiled it. On return everything is durable.
  Outcome finish() override;

  // After a step that failed and spoiled the state, replays to the state before it, so that
  // finish() can save that. `steppable` is the client.
  void rebuild_state(Steppable& steppable) override;

  const RunFolder& folder() const { return writer_.folder(); }

 private:
  void go_on_from_snapshot();
  void check(const std::function<std::optional<RunChange>()>& compare, bool replaces_state);
  void check_state();
  void take_over_files();
  void end_restart(int64_t first_own_step, std::vector<std::string> changes);
  void record_failure(const StepReport& report);
  void after_step();
  void drop_rewound_state();

  // A large snapshot that the caller waits for anyway is written from the client's own memory.
  enum class Waiter : uint8_t { kNobody, kCaller };

  void save(Waiter waiter = Waiter::kNobody);
  bool writes_in_place(const State& state, Waiter waiter);
  void wait_while_lent();
  void write_held_snapshot();
  bool save_is_due();
  bool flush_is_due() const;
  void flush_journal(int64_t end = kEndless);
  void submit(std::function<void()> write);
  void write_now(const std::function<void()>& write);
  void wait_for_writer();

  RunWriter writer_;
  RecordOptions options_;
  std::optional<Restart> restart_;  // Until the first new step.
  bool has_taken_over_ = false;
  bool has_rewound_state_ = path_exists(folder().rewound_state_file());
  bool refused_ = false;                    // The restart found a difference, and stopped the run.
  std::optional<int64_t> earlier_failure_;  // The step at which the run failed before.
  std::vector<int64_t> failure_states_;     // The states from which the failure is debugged.
  std::unique_ptr<StepMarker> marker_;
  StateCopier copier_;
  // A snapshot's write, delayed until the repeated steps have matched.
  std::function<void()> held_snapshot_;
  bool is_save_put_off_ = false;  // Until they have matched, as there was no room to hold a copy.
  bool told_of_memory_ = false;
  JournalPart unwritten_;
  Stopwatch since_flush_;
  Stopwatch since_save_;
  int64_t saved_step_ = -1;
  SnapshotTimer timer_;
  std::optional<Outcome> at_signal_;  // The outcome at the state that a stop signal saved.
  bool wound_down_ = false;

  // Set on the writer's thread, and read only while it is idle.
  std::optional<Hash128> saved_digest_;
  std::vector<std::string> notes_;
  Notify note_later_ = [this](const std::string& note) { notes_.push_back(note); };
  SnapshotKeeper keeper_;

  BackgroundWriter background_;  // Declared last, since its jobs use the other members.
};

}  // namespace trainback
