// Starts a program with a request, and waits for its reply.
#pragma once

#include "debug/isolation/scratch.h"
#include "debug/runners/options.h"
#include "debug/runners/record_settings.h"
#include "replay/program/channel.h"

namespace trainback::debug {

class ChildProcess {
 public:
  struct Ending {
    std::optional<ProgramReply> reply;
    int signal = 0;           // The signal that ended the program, if one did.
    std::string description;  // "exited with code 1"
  };

  // Starts `command` in place of `options.program`, and under gdb if the options say so.
  ChildProcess(ProgramCommand command, const RunnerOptions& options);

  // From now on the program starts as `trainback record` starts it. run() throws if it cannot.
  void use_recorder(RecordSettings settings) { recorder_ = std::move(settings); }

  // From now on a Python script keeps a copy of each older file that it changes as it trains
  // `fork`.
  void keep_files_older_than(const Path& fork) { fork_ = fork; }

  const Path& folder() const { return channel_.folder(); }

  // Starts the program and waits for it to end. Unless the request is to record, the program's
  // experiment trackers are off, and it gets a new private view of the files in which only the
  // channel's folder is real. Python's hash seed is set as in `recorded`, unless the user has set
  // it. Throws if no private view can be had, or if the program replies with an error.
  Ending run(const ProgramRequest& request, const Environment& recorded = {});

  // Has the program replay `recording`.
  ReplayOutput replay(const Recording& recording, const ReplayerOptions& options);

  // For an ending without a reply. A program that was stopped on request is no error.
  Outcome interrupted_or_throw(const Ending& ending) const;

 private:
  int start_and_wait(bool trains, const Environment& recorded) const;

  ProgramCommand command_;
  RunnerOptions options_;
  std::optional<RecordSettings> recorder_;
  std::optional<std::string> lone_rank_;  // The value of kLoneRankVariable, for a replay.
  bool waits_for_kernels_ = false;        // So that a kernel's error comes from its own line.
  Path fork_;
  isolation::ScratchFolder folder_;
  Channel channel_;
};

}  // namespace trainback::debug
