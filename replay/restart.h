// The journal nearly always runs past the newest snapshot, so a restart's first steps are repeats.
// This compares them, and decides whether the run may go on. It changes nothing in the run.
#pragma once

#include "replay/departure.h"
#include "replay/divergence.h"
#include "replay/recording.h"

namespace trainback {

inline constexpr const char* kOnChangeVariable = "TRAINBACK_ON_CHANGE";
// Among a step's metrics: the program left the step half done, so it need not repeat.
inline constexpr const char* kBreakMetric = "@break";
// A wrong update may show only in the loss of the step after it.
inline constexpr int64_t kStepsToCompare = 2;

// Whether the variable says "accept". Throws if it has a value other than that and "stop".
bool environment_accepts_changes();

// Whether the run is a fork that has yet to take a step. Its first start accepts changes.
bool is_unstarted_fork(const Recording& run);

// After an abrupt end, too few steps may follow the newest snapshot to reveal state that it lacks.
// This then gives the snapshot before.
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

class Restart {
 public:
  Restart(Recording run, int64_t from, const RestartOptions& options, Notify notify);

  // The first step that there is nothing to compare with.
  int64_t end() const { return end_; }
  // Whether the run holds a half-done step there, which the next one replaces.
  bool replaces_last_step() const { return replaces_last_step_; }
  bool is_in_journal_file(int64_t step);  // And not just in the marker.
  // These count only snapshots that are whole, and of the history that is being repeated.
  bool has_snapshot(int64_t step) const { return step <= newest_ && run_.is_saved(step); }
  bool has_later_snapshot(int64_t step) const { return step < newest_; }

  // Each of these gives nothing if all is as recorded, and throws Error if the run has to stop.

  // `objections` are changes that the program has found by itself. `suspects` are the variables
  // that it changes and does not capture, for the message of a later stop.
  std::optional<Departure> check_start(const std::vector<std::string>& objections,
                                       std::vector<std::string> suspects);
  std::optional<Departure> check_step(int64_t step, const StepReport& report, const Client& client);
  std::optional<Departure> check_state(int64_t step, Client& client);  // One that has a snapshot.

  // Call when the first new step begins. Says what was verified, and returns the changes to mark.
  std::vector<std::string> conclude();

 private:
  const JournalEntry* recorded_step(int64_t step);
  std::vector<std::string> other_arithmetic() const;
  bool is_rounding(const JournalEntry& recorded, const JournalEntry& repeated) const;
  Departure accept_or_stop(const std::vector<std::string>& changes,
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
