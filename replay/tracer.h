// Follows a loop for a few steps and hashes every entry of every state, so that two executions can
// be compared down to the entry without storing their states. It needs no run folder.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "replay/session.h"

namespace trainback {

struct Trace {
  using EntryHashes = std::map<std::string, std::string>;  // By path, without incidental entries.

  std::map<int64_t, EntryHashes> states;
  std::map<int64_t, JournalEntry> steps;
};

struct TraceOptions {
  int64_t until = 0;               // Stop at this state.
  bool resume = false;             // Start from the state in `state_file`.
  std::optional<int64_t> save_at;  // Write this state to `state_file`.
  Path state_file;
  Requests* requests = nullptr;
};

class Tracer : public Session {
 public:
  Tracer(Client& client, TraceOptions options);

  bool running() const override;
  void report(StepReport report) override;
  Outcome finish() override { return common_outcome(); }

  const Trace& trace() const { return trace_; }

 private:
  void note_state();

  TraceOptions options_;
  Trace trace_;
};

// The earliest thing on which two traces disagree.
struct TraceDifference {
  Divergence::Cause cause = Divergence::Cause::kState;
  int64_t step = 0;                  // The first state that differs, or that only one reached.
  std::vector<std::string> entries;  // Of that state. Empty if only the step before it differs.
};

// Compares from the first state of `b`.
std::optional<TraceDifference> first_difference(const Trace& a, const Trace& b);

}  // namespace trainback
