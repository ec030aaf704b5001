// How the `trainback` command makes a program that it starts replay or trace its loop instead of
// recording it, and hears how that went. They meet in a private folder that a variable names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "replay/outcome.h"
#include "replay/tracer.h"

namespace trainback {

inline constexpr const char* kAssignmentVariable = "TRAINBACK_ASSIGNMENT";

struct Assignment {
  enum class Task : uint8_t { kReplay, kTrace };

  Task task = Task::kReplay;
  Path run;                        // To replay.
  std::optional<int64_t> from;     // As in ReplayOptions.
  std::optional<int64_t> to;       // The state at which either task ends.
  std::optional<int64_t> save_at;  // Leave this state in the exchange's state file.
  bool resume = false;             // Trace on from that file.
  bool debug = false;              // Open the language's debugger on a failure.
};

// What a program holds that looks like state and is not captured, by names that its author knows.
struct Untracked {
  std::vector<std::string> all;
  std::vector<std::string> generators;  // Among those.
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
  Path state_file() const { return folder_ / "state.tbs"; }

  void assign(const Assignment& assignment) const;  // Withdraws any answer.
  Assignment assignment() const;
  void give(const Answer& answer) const;
  void withdraw_answer() const;
  std::optional<Answer> answer() const;

 private:
  Path folder_;
};

}  // namespace trainback
