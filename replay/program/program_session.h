// The session of a program that runs its own loop. Started by hand, the program records to its run
// folder and goes on from the newest snapshot there. Started by `trainback replay DIR -- PROGRAM`
// or `trainback check -- PROGRAM`, the same code does what that command needs, and writes no run.
//
//   ProgramSession session("runs/a", client, {.info = {.client = "my trainer"}});
//   while (session.running() && !finished()) session.report(run_one_step());
//   return exit_code(session.finish());
#pragma once

#include <memory>
#include <span>

#include "replay/client/skips.h"
#include "replay/program/channel.h"
#include "replay/record/recorder.h"
#include "replay/verify/replayer.h"

namespace trainback {

struct ProgramOptions {
  RunInfo info;                  // For a new run. describe_machine() is added to its environment.
  RecordOptions recorder;        // The launch in it gets that environment, and the command.
  bool explains_itself = false;  // As in ReplayerOptions.
  bool has_epochs = false;       // As in TraceOptions.
  bool can_show_operators = false;   // As in ProbeResults.
  std::vector<std::string> command;  // The words that started the program, if it knows them.
};

// For a C++ program: adds the process's command line and a hash of its executable to `options`.
ProgramOptions with_this_process(ProgramOptions options);

// A program's batch with the indices of its records, by which a report finds the one to show.
inline constexpr const char* kIndicesEntry = "@indices";
State with_indices(State batch, std::span<const RecordOrigin> records);

class ProgramSession {
 public:
  // Claims the request that this process was offered, unless it is for another of the program's
  // runs than the one in `folder`.
  static std::optional<Channel> claim_channel(const Path& folder);

  // Where the program records: in `folder`, unless `trainback resume` has named another.
  static Path recording_folder(const Path& folder, const std::optional<Channel>& channel);

  // Restores the client to the state that it goes on from.
  ProgramSession(const Path& folder, Client& client, const ProgramOptions& options)
      : ProgramSession(folder, client, options, claim_channel(folder)) {}
  ProgramSession(const Path& folder, Client& client, const ProgramOptions& options,
                 std::optional<Channel> channel);

  int64_t step() const { return session_->step(); }
  bool running() const { return session_->running(); }

  // Optional. Says which batch the next step reads, so that a crash in it is known with its
  // records. `entry` holds the batch's hashes, or zeros before it is read; then call again with
  // them.
  void begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records);

  // Optional. What a replay asks of the next step, and what a fork of the run is to pass over.
  const StepOptions& step_options() const;
  const Skips& skips() const { return skips_; }

  // Hands over the batch, if step_options() ask for it. That has to be done before the step, since
  // one that crashes makes no report.
  void keep_batch(const State& batch, std::span<const RecordOrigin> records);

  // What the command asks to observe, in a replay or a trace.
  const ProbeRequest& probe_request() const { return request_.probes; }
  // If probe_request() asks for the list of operators.
  void add_operator(OperatorCall call) { operators_.push_back(std::move(call)); }

  void report(StepReport report);

  // See Recorder. These do nothing unless the session records.
  void check_start(std::vector<std::string> objections, std::vector<std::string> suspects);
  bool note_failure(StepReport report);

  // Says that the client's state has moved since the last report, so finish() must not use it.
  void abandon_state() { session_->abandon_state(); }
  void rebuild_state(Steppable& client) { session_->rebuild_state(client); }

  // `untracked` is a hint for `trainback check`.
  Outcome finish(Untracked untracked = {});

  // One of these is not null.
  Tracer* tracer() { return dynamic_cast<Tracer*>(session_.get()); }
  Recorder* recorder() { return dynamic_cast<Recorder*>(session_.get()); }
  Replayer* replayer() { return dynamic_cast<Replayer*>(session_.get()); }

  // One line for each fact that may change the bits, and that is not as it was recorded.
  const std::vector<std::string>& environment_changes() const { return environment_changes_; }
  // Passes those lines on, if the session records. A replay names them only if it diverges.
  void report_environment_changes(const Notify& notify);

 private:
  void start(const Path& folder, const ProgramOptions& options);
  void start_recording(const Path& folder, const ProgramOptions& options);
  void start_replay(const ProgramOptions& options);
  void compare_with(const RunInfo& recorded, int64_t step, const std::string& client);

  Client& client_;
  std::optional<Channel> channel_;
  ProgramRequest request_;
  Launch launch_;
  std::vector<std::string> differences_;  // From the launch that recorded what is replayed.
  std::vector<std::string> environment_changes_;
  std::optional<std::string> other_mode_;  // Set if only one of the two launches is portable.
  bool can_show_operators_;
  std::vector<OperatorCall> operators_;
  Skips skips_;
  std::function<void(int64_t, const State&)> keep_batch_;
  bool replied_in_advance_ = false;
  std::unique_ptr<Session> session_;
};

}  // namespace trainback
