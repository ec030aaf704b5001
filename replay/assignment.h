// How the `trainback` command makes a program that it starts replay or trace its loop instead of
// recording it, and hears how that went. They meet in a private folder that a variable names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "replay/rerun.h"
#include "replay/tracer.h"

namespace trainback {

inline constexpr const char* kAssignmentVariable = "TRAINBACK_ASSIGNMENT";

struct Assignment {
  enum class Task : uint8_t { kReplay, kTrace, kRecord };

  Task task = Task::kReplay;
  Path run;                      // A folder or a bundle to replay, or a folder to record to.
  std::optional<int64_t> from;   // As in ReplayOptions. For a trace, the saved state to resume.
  std::optional<int64_t> to;     // The state at which each task ends.
  std::vector<int64_t> save_at;  // Leave these states of a trace in the exchange's folder.
  bool debug = false;            // Open the language's debugger on a failure.
  bool any_folder = false;       // It is for the program's first loop, whatever that records to.
  bool verify = true;            // These are as in ReplayOptions too.
  bool may_end_early = false;
  std::optional<double> seconds;
  Inquiry inquiry;
};

// A step of the stretch that it replays, by which to find the launch that recorded that.
int64_t replayed_step(const Assignment& assignment, const Recording& run);

// What a program holds that looks like state and is not captured, by names that its author knows.
struct Untracked {
  std::vector<std::string> all;
  std::vector<std::string> generators;  // Among those.
  Facts variables;  // A fingerprint of each that the loop has changed, as the trace ends.
  std::vector<std::string> objections;  // What would have stopped a recording or a restart.
};

struct Answer {
  std::string error;  // If set, the task could not be done, and the rest means nothing.
  Outcome outcome;
  // Given before a step that crashed when it was recorded, and true only if it crashes again.
  bool if_crashed = false;
  Trace trace;
  std::map<std::string, std::string> environment;
  Untracked untracked;
};

class Exchange {
 public:
  explicit Exchange(Path folder) : folder_(std::move(folder)) {}

  // The one that this process was started with, until it is claimed.
  static std::optional<Exchange> offered();
  // Keeps later loops in this process, and its children, from taking the same assignment.
  static void claim();

  const Path& folder() const { return folder_; }
  Path frames_file() const { return folder_ / "frames.txt"; }

  // For the program: the assignment's options, with what they keep going to this folder. Its
  // crashes leave their frames here from then on.
  ReplayOptions start_replay() const;
  // For the command: moves what was kept out of the folder.
  void collect(Rerun& rerun) const;

  void assign(const Assignment& assignment) const;  // Withdraws any answer.
  Assignment assignment() const;
  void give(const Answer& answer) const;
  void withdraw_answer() const;
  std::optional<Answer> answer() const;

 private:
  Path folder_;
};

}  // namespace trainback
