// What the commands that compute have in common: their options, and the engine joined to a run.
#pragma once

#include "engine/train/trainer.h"
#include "replay/changed_data.h"
#include "replay/drive.h"
#include "tools/command.h"

namespace trainback {

struct EngineFlags {
  std::optional<int64_t> threads;
  std::optional<std::string> isa;
  std::optional<std::string> device;
  std::optional<std::string> data;

  void declare_compute(Arguments& arguments);  // All but --data.
  void declare(Arguments& arguments,
               const char* data_help = "The folder that the run file's paths start from");
  TrainerOptions trainer_options() const;
  Path data_folder(const Path& fallback) const;  // Absolute.
  std::vector<std::string> words() const;        // The options that were given.
};

// A recorded run or a bundle, with a trainer built from its run file.
class EngineRun {
 public:
  // `changes` are --set options. Throws if the engine did not record the run.
  EngineRun(Recording run, const EngineFlags& flags, std::span<const std::string> changes = {});

  Trainer& trainer() { return trainer_; }
  const RunFile& run_file() const { return run_file_; }
  const Path& data_folder() const { return data_folder_; }

  // How the data files differ from the recorded ones, in words. Empty if they do not.
  const std::string& data_changes() const { return data_changes_.summary; }

  // Throws if they do, for a command that is about to show that step's batch.
  void require_recorded_batch(int64_t step) const;

  Outcome replay(ReplayOptions options);

  // Brings the trainer to a state, or throws if the replay does not get there exactly.
  Outcome go_to(int64_t step);

 private:
  Recording run_;
  RunFile run_file_;
  Path data_folder_;
  Trainer trainer_;
  DataChanges data_changes_;
};

inline bool engine_recorded(const Recording& run) { return run.info().client == kEngineClient; }

RunFile run_file_of(const Recording& run, std::span<const std::string> changes = {});

// Trains from the run's newest snapshot, or from the trainer's state 0 if it has none.
Result record(RunWriter writer, Trainer& trainer, std::optional<int64_t> until);

}  // namespace trainback
