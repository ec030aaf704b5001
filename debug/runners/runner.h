// Whoever runs a recording's steps: the engine in this process, or the user's program as a child.
// The verbs are written against this interface, so each works for both.
#pragma once

#include <memory>

#include "debug/runners/engine.h"
#include "debug/search/replay_function.h"

namespace trainback::debug {

struct TraceRequest {  // As in TraceOptions.
  std::optional<int64_t> until;
  std::optional<int64_t> resume_at;
  std::vector<int64_t> save_at;
  std::optional<int64_t> list_operators_from;  // See ProbeRequest.
};

struct TraceOutput {
  Outcome outcome;
  Trace trace;
  std::optional<std::string> hash_seed;  // As in Environment.
  Untracked untracked;
};

// A fork that has not been written yet.
struct Fork {
  Path folder;
  std::vector<std::string> changes;  // To the run file, as KEY=VALUE.
  std::vector<RecordOrigin> skip_records;
  std::vector<std::string> skip_steps;  // As Skips::add_steps() takes them, in order.
  Snapshot start;
  RunInfo info;
  std::string run_file;
};

struct PreviewField {
  std::string name;
  Entry values;
  Shape usual;  // The shape that other records have, if that is known.
};

// The contents of a record that a failure blames.
struct RecordPreview {
  RecordOrigin record;
  std::vector<PreviewField> fields;  // Empty if the contents are not available.
};

// A runner starts nothing until a call needs it, and throws Error then if its options do not fit.
class Runner {
 public:
  struct Traits {
    bool can_replay = false;        // False for a program that was not named.
    bool tracks_all_state = false;  // A snapshot is known to hold all that decides the next steps.
    bool previews_by_replay = false;  // preview() is right only if the run's replay is exact.
  };

  virtual ~Runner() = default;
  virtual Traits traits() const = 0;

  virtual ReplayOutput replay(const Recording& run, const ReplayerOptions& options) = 0;
  // Trains the run on from its newest snapshot.
  virtual TrainResult resume(const RunFolder& run, std::optional<int64_t> until) = 0;
  // Runs steps without recording them. A later trace can resume at a state that an earlier one
  // saved.
  virtual TraceOutput trace(const TraceRequest& request) = 0;

  // Throws if this runner cannot train such a fork. Called before `fork.start` is set.
  virtual void check_fork(const Fork& fork) const = 0;
  // Works the fork's changes and skips into its state, its description and its run file.
  virtual void apply_fork(const Recording& parent, Fork& fork) = 0;

  // The settings that decide the run's bits, if nothing else does, such as the machine.
  virtual std::optional<Facts> portable_settings(const Recording& run) const = 0;
  // The data files in the order in which a state numbers them. Empty if they are not known.
  virtual std::vector<std::string> data_file_names(const Recording& run) const = 0;
  // The first record that the run's failure blames, unless the failure points at no record in
  // particular. The run must have a failure with records.
  virtual std::optional<RecordPreview> preview(const Recording& run) = 0;

  // The result uses this runner, which must outlive it.
  ReplayFunction replay_function(const Recording& run) {
    return [this, run](const ReplayerOptions& options) { return replay(run, options); };
  }
};

// Runs the engine. Only trace() uses `run_file`: the other calls use the run file of their
// recording.
std::unique_ptr<Runner> make_engine_runner(const RunnerOptions& options, const Path& run_file = {});
// Runs a program with a loop of its own, as a child process.
std::unique_ptr<Runner> make_program_runner(const RunnerOptions& options);
// The runner for the client that recorded a run.
std::unique_ptr<Runner> make_runner(const RunInfo& info, const RunnerOptions& options);

// The words to show after `--` in a suggested command, with a placeholder if no program was named.
std::vector<std::string> program_to_show(const RunInfo& info,
                                         const std::vector<std::string>& words);
// The command with which someone else replays `run`, with the program's arguments masked.
std::string replay_command_to_share(const Recording& run, const Path& path,
                                    const ProgramCommand& program);

// The engine replays in a child process under gdb, and for a step that crashed. That child is
// `trainback replay` with this word as its path, and has to call serve_engine_replay().
inline constexpr const char* kServedPath = "<request>";

// Does the replay that this process's parent asked for. Returns false if there is no request.
bool serve_engine_replay(const RunnerOptions& options);

}  // namespace trainback::debug
