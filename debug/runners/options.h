// The options that all verbs share: who runs the steps, and how the caller hears of progress.
// Errors name these options by their flags on the command line.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/train/trainer.h"
#include "replay/client/team.h"
#include "replay/verify/session.h"

namespace trainback::debug {

// This process's place among several that train one run.
struct TeamMember {
  Team* team = nullptr;
  int threads = 1;              // This process's share of its machine's cores.
  std::function<void()> leave;  // Called once training is over. `team` is not used after that.
};

struct EngineOptions {
  std::optional<int64_t> threads;
  std::optional<std::string> isa;
  std::optional<std::string> device;  // "cpu" or "cuda".
  std::optional<std::string> data;    // The folder that the run file's paths start from.
  // The caller supplies these two, so that this library links neither CUDA nor MPI.
  std::unique_ptr<Device> (*open_cuda)() = nullptr;
  std::optional<TeamMember> member;

  TrainerOptions trainer_options() const;        // Throws for a value that cannot be used.
  Path data_folder(const Path& fallback) const;  // Absolute.
  std::vector<std::string> words() const;        // The flags that give the first four fields.
  bool is_follower() const { return member && member->team->rank() > 0; }
};

// A program with a loop of its own.
struct ProgramCommand {
  std::vector<std::string> words;    // The word "{}" stands for the run's path.
  bool may_use_stdout = true;        // If false, the program's output goes to standard error.
  bool allows_writes = false;        // Let a replay or a check change the real files.
  bool checks_under_record = false;  // A check starts the program as `trainback record` does.
  bool checks_portable = false;      // And as `trainback record --portable` does.
};

// What a progress display needs, beside each step's journal entry.
struct ProgressSource {
  int64_t first_step = 0;
  std::function<double()> last_step;  // An estimate, which may improve.
  std::function<std::string()> describe_epoch;
};

struct RunnerOptions {
  EngineOptions engine;
  ProgramCommand program;
  std::vector<std::string> changes;  // To the run file, as KEY=VALUE.
  bool gdb = false;
  bool pdb = false;
  bool any_folder = false;  // As in ProgramRequest.
  // The command in which the engine replays a step that crashed, or runs under gdb.
  Path trainback = "trainback";

  // Take over the process's signals, as signal_requests() describes, and pass them on to a child.
  bool handle_signals = false;
  Notify notify = [](const std::string&) {};
  // Called when the engine starts on a range of steps. The observer is destroyed at the range's
  // end.
  std::function<StepObserver(ProgressSource)> progress;

  Requests* requests() const { return handle_signals ? &signal_requests() : nullptr; }
};

}  // namespace trainback::debug
