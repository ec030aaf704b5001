// The journal nearly always runs past the newest snapshot, so a restart's first steps are repeats.
// This compares them, and decides whether the run may go on. It changes nothing in the run.
#pragma once

#include "replay/verify/divergence.h"
#include "snapshot/run/recording.h"
#include "snapshot/run/run_writer.h"

namespace trainback {

inline constexpr const char* kOnChangeVariable = "TRAINBACK_ON_CHANGE";
// Among a step's metrics: the program left the step half done, so it need not repeat.
inline constexpr const char* kBreakMetric = "@break";
// A wrong update may show only in the loss of the step after it.
inline constexpr int64_t kStepsToCompare = 2;

// Whether TRAINBACK_ON_CHANGE is "accept". Throws for any value but "accept" and "stop".
bool environment_accepts_changes();

// Whether the run is a fork that has yet to take a step. Its first start accepts changes.
bool is_unstarted_fork(const Recording& run);

// After an abrupt end, too few steps may follow the newest snapshot to reveal untracked state. In
// that case this returns the previous snapshot's step.
std::optional<int64_t> snapshot_with_steps_to_compare(const Recording& run);

// Where a program's results are promised to have the same bits.
enum class Arithmetic : uint8_t { kEverywhere, kOnTheSameMachine, kNowhere };

struct RestartOptions {
  bool accept = false;          // Go on although the run has changed.
  std::optional<int64_t> from;  // The snapshot to start from, if not the newest.
  Arithmetic arithmetic = Arithmetic::kEverywhere;
  std::optional<Launch> launch;  // This process, with the texts of its sources.
  Facts source_texts;
};

// How a restart differs from the recorded history, which it replaces from then on.
struct RunChange {
  std::vector<std::string> changes;
  bool accepted = false;  // If false, only the arithmetic differs, where no promise was made.
};

std::string describe(const RunChange& change, int64_t changed_step);

// Call before the history is cut at `step`. Copies the later steps aside, and turns the run's
// failure into a past one. After an accepted change, each failure from `step` on also gets a
// bundle, so that it can still be replayed.
void keep_replaced_history(RunWriter& writer, int64_t step, const RunChange& change,
                           const Notify& notify);

class Restart {
 public:
  Restart(Recording run, int64_t from, const RestartOptions& options, Notify notify);

  // The first step that there is nothing to compare with.
  int64_t end() const { return end_; }
  // Whether the run holds a half-done step at end(), which the next step replaces.
  bool replaces_last_step() const { return replaces_last_step_; }
  bool is_in_journal_file(int64_t step);  // And not just in the marker.
  // These count only snapshots that are whole, and of the history that is being repeated.
  bool has_snapshot(int64_t step) const { return step <= newest_ && run_.is_saved(step); }
  bool has_later_snapshot(int64_t step) const { return step < newest_; }

  // Each check returns nothing if all is as recorded, and throws Error if the run has to stop.
  // `objections` are changes that the program has found by itself. `suspects` are the variables
  // that the program changes and does not capture; a later stop names them.

  // `objections` are changes that the program has found by itself. `suspects` are the variables
  // that it changes and does not capture, for the message of a later stop.
  std::optional<RunChange> check_start(const std::vector<std::string>& objections,
                                       std::vector<std::string> suspects);
  std::optional<RunChange> check_step(int64_t step, const StepReport& report, const Client& client);
  std::optional<RunChange> check_state(int64_t step, Client& client);  // One that has a snapshot.

  // Call when the first new step begins. Says what was verified, and returns the changes to mark.
  std::vector<std::string> conclude();

 private:
  const JournalEntry* recorded_step(int64_t step);
  std::vector<std::string> other_arithmetic() const;
  std::vector<std::string> edits() const;
  RunChange other_bits() const;
  bool is_rounding(const JournalEntry& recorded, const JournalEntry& repeated) const;
  RunChange accept_or_stop(const std::vector<std::string>& changes,
                           bool is_explained = false) const;

  Recording run_;
  int64_t from_;
  RestartOptions options_;
  Notify notify_;
  Launch recorded_;
  int64_t newest_;  // The last snapshot that is taken to be whole.
  int64_t file_end_ = 0;
  int64_t end_ = 0;
  bool replaces_last_step_ = false;
  JournalWindow window_;
  std::vector<std::string> suspects_;
  int64_t verified_steps_ = 0;
};

}  // namespace trainback
