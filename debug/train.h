// Trains a run, from its start or from its newest snapshot.
#pragma once

#include "debug/runners/runner.h"

namespace trainback::debug {

struct TrainOptions {
  Path run_file;
  Path out;                      // The folder to record in, which must hold no run.
  std::optional<int64_t> until;  // Stop at this state, with a snapshot.
  RunnerOptions runner;
};

// Throws, with nothing written, if the run file, the data or the options cannot be used.
TrainResult train(const TrainOptions& options);

struct ResumeOptions {
  Path run;
  std::optional<int64_t> until;
  RunnerOptions runner;
};

TrainResult resume(const ResumeOptions& options);

struct TrainAsProgramOptions {
  Path run_file;
  Path folder;
  TrainerOptions trainer;  // With the program's own layers and stages.
  Notify notify = [](const std::string&) {};
};

// Trains in a user's program that extends the engine. Like any program's loop, it starts or resumes
// the run in `folder`, or serves the request of the trainback that started it. It handles signals.
TrainResult train_as_program(const TrainAsProgramOptions& options);

}  // namespace trainback::debug
