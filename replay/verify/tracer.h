// Follows a loop for a while and hashes the entries of its states, so that two executions can be
// compared down to the entry without storing their states. It needs no run folder.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "replay/verify/session.h"

namespace trainback {

struct Trace {
  using EntryHashes = std::map<std::string, std::string>;  // By path, without incidental entries.

  std::map<int64_t, EntryHashes> states;  // The first few of each epoch, and the last.
  std::map<int64_t, JournalEntry> steps;
  std::vector<int64_t> epoch_ends;  // The states that a further epoch has followed.
  std::optional<EntryHashes> end;   // After the program's last code, if it got there.
};

struct TraceOptions {
  // Stop at this state. By default the trace crosses two epochs' ends, within a limit of time.
  std::optional<int64_t> until;
  bool has_epochs = false;           // Whether the loop calls note_epoch().
  std::optional<int64_t> resume_at;  // Start from this state, which an earlier trace has saved.
  std::vector<int64_t> save_at;
  Path folder;  // Of the saved states.
  Requests* requests = nullptr;
};

Path traced_state_file(const Path& folder, int64_t step);  // Where a trace saves a state.

class Tracer : public Session {
 public:
  static constexpr int64_t kFewestSteps = 20;

  Tracer(Client& client, TraceOptions options);

  bool running() const override;
  void report(StepReport report) override;
  Outcome finish() override;

  void note_epoch();  // Another begins.
  // The program has come to its end by itself. Without `capturable`, its state is not compared.
  void note_end(bool capturable);

  const Trace& trace() const { return trace_; }

 private:
  bool has_seen_enough() const;
  void note_state();

  TraceOptions options_;
  Trace trace_;
  Stopwatch clock_;
  int64_t epoch_start_ = 0;
  bool ended_ = false;
};

// The earliest thing on which two traces disagree.
struct TraceDifference {
  Divergence::Cause cause = Divergence::Cause::kState;
  int64_t step = 0;                  // The first state that differs, or that only one reached.
  std::vector<std::string> entries;  // Of that state. Empty if only the step before it differs.
  bool at_end = false;               // They differ only after the program's last code.
};

// Compares from state `from`, at which `b` starts.
std::optional<TraceDifference> first_difference(const Trace& a, const Trace& b, int64_t from);

}  // namespace trainback
