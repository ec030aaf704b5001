// Replays a stretch of a run, and checks each step against the journal and each state that was
// saved against its digest. It never changes the run.
#pragma once

#include "replay/session.h"
#include "snapshot/run_folder.h"

namespace trainback {

struct ReplayOptions {
  // The state at which the stretch starts. By default, the last snapshot before its end.
  std::optional<int64_t> from;
  // The state at which it ends. By default it runs through the failure, or to the end of the run.
  std::optional<int64_t> to;
  // Off when the client was changed on purpose, to try a fix.
  bool verify = true;
  Requests* requests = nullptr;
  Notify notify;
};

class Replayer : public Session {
 public:
  // Restores the last whole snapshot at or before the start of the stretch.
  Replayer(RunFolder run, Client& client, ReplayOptions options);

  bool running() const override;
  void report(StepReport report) override;
  Outcome finish() override;

  // If the recording died in the step that is about to read this batch, how the replay ends should
  // it die there too. A process that has crashed can no longer say so.
  std::optional<Outcome> outcome_of_crash(const JournalEntry& entry,
                                          std::span<const RecordOrigin> records);

  int64_t from() const { return from_; }
  int64_t to() const { return to_; }
  const std::optional<RecordedFailure>& recorded_failure() const { return recorded_failure_; }

  // The journal's entry for a step, if it has one. Valid until the next call.
  const JournalEntry* recorded_step(int64_t step);

 private:
  int64_t recorded_end();
  const JournalPart& journal_around(int64_t step);
  void lose_journal(const Damage& damage);
  bool failure_ahead() const;
  bool was_cut_short(int64_t step) const;
  void check_step(int64_t number, const StepReport& report);
  void check_state();
  void diverge(std::optional<Divergence> divergence);
  std::optional<Reproduced> verdict() const;

  RunFolder run_;
  ReplayOptions options_;
  std::optional<RecordedFailure> recorded_failure_;
  std::optional<MarkerContents> marker_;
  int64_t from_ = 0;
  int64_t to_ = 0;

  JournalPart window_;
  int64_t window_start_ = -1;
  bool journal_lost_ = false;
  std::map<int64_t, Path> snapshot_files_;

  bool got_past_failure_ = false;  // Without a step: it came after the last one.
  int64_t verified_steps_ = 0;
  int64_t unverified_steps_ = 0;  // Since the last state that matched its digest.
  std::optional<std::pair<int64_t, Hash128>> last_digest_;
  std::optional<Divergence> divergence_;
};

}  // namespace trainback
