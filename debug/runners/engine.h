// The one driver of the engine. Every verb, and the public train(), builds and steps a trainer
// through these two classes.
#pragma once

#include "debug/runners/options.h"
#include "replay/program/program_session.h"
#include "replay/verify/data_files.h"

namespace trainback::debug {

struct TrainResult {
  Outcome outcome;              // Empty in a team's follower, since only the leader records.
  bool has_steps_left = false;  // Known only for the engine.
};

// A trainer, with the run file and the data that it was built from.
class Engine {
 public:
  // The data is beside the run file, unless `options` name another folder.
  Engine(const Path& run_file, const RunnerOptions& options);
  // If `replayed` is a bundle with batches, no data file is opened, and it must outlive the engine.
  Engine(const RunFile& run_file, Path data_folder, const TrainerOptions& trainer,
         RunnerOptions options, const Recording* replayed = nullptr);

  Trainer& trainer() { return trainer_; }
  const RunFile& run_file() const { return run_file_; }
  const Path& data_folder() const { return data_folder_; }

  void initialize();  // Makes state 0.
  std::vector<DataFile> fingerprint_data() const;
  // For a new run. Throws for a file whose checksum fails, which reading would find only at its
  // end.
  void require_intact_data() const;
  void require_padding_unseen();  // For a new run, too.
  // For a run whose files have the recorded hashes. Throws if a record that it has trained on has
  // changed where those do not reach. The trainer must be restored afterwards.
  void require_same_records(RunWriter& writer);
  Environment describe_environment();

  // In a team: checks that all processes have the same run file and data, and shares the work.
  void join_team(std::span<const DataFile> data);
  // A follower's part. Returns when the leader has finished recording to `run`.
  void follow_leader(const Path& run);

  // Trains from the run's newest snapshot, or from the trainer's state 0 if the run has none.
  TrainResult record(RunWriter writer, std::optional<int64_t> until);
  // Trains as a user's program does: records to `folder`, or serves the request in `channel`.
  TrainResult run_as_program(const Path& folder, const RunInfo& info,
                             std::optional<Channel> channel);

 protected:
  const RunnerOptions& options() const { return options_; }
  template <class AnySession>
  Outcome run_steps(AnySession& session, Steppable& client, int64_t stop);

 private:
  Engine(const RunFile& run_file, const Path& default_data_folder, const RunnerOptions& options);

  RecordOptions record_options(int64_t until) const;
  void leave_team();
  void trace_non_finite(const Path& folder, Outcome& outcome);

  RunnerOptions options_;
  RunFile run_file_;
  Path data_folder_;
  Trainer trainer_;
};

// An engine for a run or a bundle, built from the recorded run file and the options' changes.
class RecordedEngine : public Engine {
 public:
  // Throws if the engine did not record the run.
  RecordedEngine(const Recording& run, const RunnerOptions& options);

  const Recording& recording() const { return run_; }
  // How the data files differ from the recorded ones, in words. Empty if they are the same.
  const std::string& data_changes() const { return data_changes_.summary; }
  // Throws if the data has changed. Call it before showing the batch of `step`.
  void require_recorded_batch(int64_t step) const;

  Outcome replay(ReplayerOptions replayer_options);
  // Brings the trainer to a state, or throws if the replay does not get there exactly.
  Outcome go_to(int64_t step);

 private:
  RecordedEngine(const Recording& run, const RunFile& run_file, const RunnerOptions& options);

  Recording run_;
  DataChanges data_changes_;
};

inline bool engine_recorded(const RunInfo& info) { return info.client == kEngineClient; }

// Throws if the engine did not record the run.
RunFile run_file_of(const Recording& run, std::span<const std::string> changes = {});

}  // namespace trainback::debug
