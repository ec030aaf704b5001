// Replays a stretch of a run, and checks each step against the journal and each state that was
// saved against its digest. It never changes the run.
#pragma once

#include <map>

#include "replay/probes/probe_set.h"
#include "replay/verify/session.h"
#include "snapshot/run/recording.h"

namespace trainback {

struct ReplayerOptions {
  // The state at which the stretch starts. By default, the last snapshot before its end; to try
  // a fix, the last good state; and to look for a condition, the first.
  std::optional<int64_t> from;
  // The state at which it ends. By default it runs through the failure, or to the end of the run.
  std::optional<int64_t> to;
  // Off when the client was changed on purpose, to try a fix.
  bool verify = true;
  // How the processor differs from the recording's. If it does, other bits are no divergence: the
  // replay goes on, unverified but for its data.
  std::optional<std::string> other_processor;
  bool may_end_early = false;     // It is no error if the run has fewer steps than `to`.
  std::optional<double> seconds;  // End the stretch once it has taken this long.
  ProbeRequest probes;
  std::optional<Shortcut> shortcut;  // The state to start from, in place of a snapshot.
  // If it takes a while to reach this state, and all is verified up to it, it goes to that file.
  std::optional<int64_t> cache_at;
  Path cache_file;
  // The client locates the first NaN by its own means. A probe's result is then only added as
  // detail, and only if the two agree.
  bool explains_itself = false;
  Requests* requests = nullptr;
  Notify notify;
  // Receive the states and batches that `probes` asks to keep. The arguments are only lent.
  std::function<void(const Snapshot& snapshot)> keep_state;
  std::function<void(int64_t step, const State& batch)> keep_batch;
  // Receives outcome_of_crash() just before the step that crashed.
  std::function<void(const Outcome& outcome)> before_crash;
};

// Why the outcome of a replay from there has to be got again from a snapshot. Empty if it stands.
std::string shortfall_of(const Shortcut& start, const Outcome& outcome, bool is_verified);

class Replayer : public Session {
 public:
  // Restores the last whole snapshot at or before the start of the stretch.
  Replayer(Recording run, Client& client, ReplayerOptions options);

  bool running() const override;
  void report(StepReport report) override;
  Outcome finish() override;

  // If the recorded process died in the coming step: the outcome to report should this process die
  // there too. A crashed process cannot report, so the outcome is needed in advance.
  std::optional<Outcome> outcome_of_crash(const JournalEntry& entry,
                                          std::span<const RecordOrigin> records);

  const ProbeRequest& probe_request() const { return options_.probes; }
  bool starts_rewound() const { return options_.shortcut && options_.shortcut->is_rewound; }
  void note_compiled_code() { probes_.note_compiled_code(); }
  // As in NonFiniteProbe. Call it before reporting the failure.
  void take_cause(int64_t step, const SeenOperation& cause) { probes_.take_cause(step, cause); }
  // For a client that evaluates ProbeRequest::print, before it reports the step.
  void add_printed(Printed printed) { probes_.add_printed(std::move(printed)); }
  // Only the first divergence counts.
  void diverge(std::optional<Divergence> divergence);

  const ReplayerOptions& options() const { return options_; }
  int64_t from() const { return from_; }
  int64_t to() const { return to_; }
  const Recording& recording() const { return run_; }
  const std::optional<RecordedFailure>& recorded_failure() const { return run_.failure(); }

  // What the client was given in prepare_step().
  const StepOptions& step_options() const { return step_options_; }

  // The journal's entry for a step, if it has one. Valid until the next call.
  const JournalEntry* recorded_step(int64_t step);

 private:
  std::optional<int64_t> choose_stretch();
  void arrive(const Snapshot* restored);
  void prepare_step();
  void stay_within_one_history();
  void expect_past_failure(const Failure& failure);
  bool failure_ahead() const;
  void check_step(int64_t number, const StepReport& report);
  void check_shortcut(const JournalEntry& recorded, const JournalEntry& replayed);
  void check_state();
  void cache_state();
  void note_difference(std::optional<Divergence> difference);
  bool is_exact() const;
  void judge_early_end();
  void explain(Outcome& outcome) const;
  std::optional<Reproduced> verdict() const;

  Recording run_;
  ReplayerOptions options_;
  ProbeSet probes_;
  StepOptions step_options_;
  Stopwatch clock_;
  std::optional<Stopwatch> since_first_step_;  // Which may have been slow only for compiling.
  int64_t from_ = 0;
  int64_t to_ = 0;

  JournalWindow window_;
  std::optional<int64_t> changed_step_;  // The next at which the run departed from its recording.

  // The recorded failure came after the last step, and did not recur.
  bool got_past_failure_ = false;
  int64_t verified_steps_ = 0;
  int64_t unverified_steps_ = 0;  // Since the last state that matched its digest.
  std::optional<std::pair<int64_t, Hash128>> last_digest_;
  std::optional<Divergence> divergence_;
  std::optional<int64_t> other_bits_from_;  // On another processor.
};

// A replay's outcome, with the states and batches that its ProbeRequest asked to keep.
struct ReplayOutput {
  Outcome outcome;
  std::map<int64_t, Snapshot> states;  // Only those that the replay reached.
  std::map<int64_t, State> batches;
};

// Returns `options`, set up to copy the kept states and batches into `output`.
ReplayerOptions keeping_in(ReplayOutput& output, ReplayerOptions options);

// Replays with a client in this process.
ReplayOutput replay_client(const Recording& run, Steppable& client, const ReplayerOptions& options);

}  // namespace trainback
