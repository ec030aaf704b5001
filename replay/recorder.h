// Records a run: a journal entry for each step, snapshots at a cadence, and the failure if there is
// one. The writing happens beside training, and a write that fails throws from a later call.
#pragma once

#include "replay/background_writer.h"
#include "replay/pacer.h"
#include "replay/session.h"
#include "replay/snapshot_keeper.h"
#include "replay/state_copier.h"

namespace trainback {

struct RecordOptions {
  Cadence cadence;
  int64_t until = kEndless;  // Stop at this state.
  Requests* requests = nullptr;
  Notify notify;
  SnapshotHelpers* helpers = nullptr;
};

class Recorder : public Session {
 public:
  // Restores the run's newest whole snapshot. In a run without snapshots, the client must be at
  // state 0, and that is saved.
  Recorder(RunWriter writer, Client& client, RecordOptions options);

  bool running() const override;
  void report(StepReport report) override;

  // Notes the batch of the step that starts, so that a crash in it is known. See StepMarker.
  void begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records);

  // Saves the present state, unless that is done. On return everything is durable.
  void save_now();

  // Keeps the batch of the step that failed, for a client that cannot read it again by itself.
  void keep_failing_batch(State batch);

  // Saves the state unless a failed step spoiled it. On return everything is durable.
  Outcome finish() override;

  // After a step that failed and spoiled the state, replays to the state before it, so that
  // finish() can save that. `steppable` is the client.
  void rebuild_state(Steppable& steppable);

  const RunFolder& folder() const { return writer_.folder(); }

 private:
  void go_on_from_newest();
  void save();
  bool save_is_due();
  bool flush_is_due() const;
  void flush_journal();
  void write(const Snapshot& snapshot, const JournalPart& steps,
             const std::vector<int64_t>& needed);
  void wait_for_writer();

  RunWriter writer_;
  RecordOptions options_;
  std::optional<int64_t> earlier_failure_;  // The step at which the run failed before.
  std::vector<int64_t> failure_states_;     // Those that looking into the failure starts from.
  std::unique_ptr<StepMarker> marker_;
  StateCopier copier_;
  JournalPart unwritten_;
  Stopwatch since_flush_;
  Stopwatch since_save_;
  int64_t saved_step_ = -1;
  Pacer pacer_;

  // Set on the writer's thread, and read only while it is idle.
  Hash128 saved_digest_;
  std::vector<std::string> notes_;
  Notify note_later_ = [this](const std::string& note) { notes_.push_back(note); };
  SnapshotKeeper keeper_;

  BackgroundWriter background_;  // Last, as its jobs use the rest.
};

}  // namespace trainback
