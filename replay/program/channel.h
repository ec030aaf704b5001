// The channel between trainback and a program that it starts. A request tells the program to
// replay, trace or record its loop, and a reply says how that went. Both are files in a private
// folder, which an environment variable names.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replay/verify/replayer.h"
#include "replay/verify/tracer.h"

namespace trainback {

inline constexpr const char* kChannelVariable = "TRAINBACK_ASSIGNMENT";

struct ProgramRequest {
  enum class Task : uint8_t { kReplay, kTrace, kRecord };

  Task task = Task::kReplay;
  Path run;                      // A folder or a bundle to replay, or a folder to record to.
  std::optional<int64_t> from;   // As in ReplayerOptions. For a trace, the saved state to resume.
  std::optional<int64_t> to;     // The state at which each task ends.
  std::vector<int64_t> save_at;  // States of a trace to save in the channel's folder.
  bool debug = false;            // Open the language's debugger on a failure.
  bool any_folder = false;       // The program's first loop takes the request, whatever its folder.
  bool verify = true;            // These are as in ReplayerOptions too.
  bool may_end_early = false;
  std::optional<double> seconds;
  ProbeRequest probes;
  std::optional<Shortcut> shortcut;
  std::optional<int64_t> cache_at;
};

// A step within the requested replay, used to find the launch that recorded it.
int64_t replayed_step(const ProgramRequest& request, const Recording& run);

// What a program holds that looks like state and is not captured, by names that its author knows.
struct Untracked {
  std::vector<std::string> all;
  std::vector<std::string> generators;  // The random generators among `all`.
  Facts variables;  // A fingerprint of each variable that the loop changed, at the trace's end.
  std::vector<std::string> objections;  // What would have stopped a recording or a restart.
};

struct ProgramReply {
  std::string error;  // If set, the task could not be done, and the rest means nothing.
  Outcome outcome;
  // Sent before a step that crashed when it was recorded. Valid only if the step crashes again.
  bool if_crashed = false;
  Trace trace;
  std::optional<std::string> hash_seed;  // As in Environment.
  Untracked untracked;
};

class Channel {
 public:
  explicit Channel(Path folder) : folder_(std::move(folder)) {}

  // The channel that this process was started with, until it is claimed.
  static std::optional<Channel> offered();
  // Keeps later loops in this process, and its children, from taking the same request.
  static void claim();

  const Path& folder() const { return folder_; }
  Path frames_file() const { return folder_ / "frames.txt"; }
  // Where a replay leaves the state at `cache_at`. An edited program's may differ unnoticed.
  Path file_to_cache(bool is_same_program) const {
    return folder_ / (is_same_program ? "cached.tbs" : "cached-edited.tbs");
  }

  // For the program: the request as a replayer's options, with kept states and batches written to
  // this folder. From then on a crash writes its frames here too.
  ReplayerOptions start_replay(bool is_same_program = true) const;
  // For the parent: moves the kept states and batches out of the folder.
  void collect(ReplayOutput& output) const;

  void send_request(const ProgramRequest& request) const;  // Withdraws any reply.
  ProgramRequest request() const;
  void send_reply(const ProgramReply& reply) const;
  void withdraw_reply() const;
  std::optional<ProgramReply> reply() const;

 private:
  Path folder_;
};

}  // namespace trainback
