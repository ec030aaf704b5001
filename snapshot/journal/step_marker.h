// What a process that dies without warning leaves behind: the step under way with its batch, and
// the last journal entries, which may not have reached the journal. The file is mapped into memory,
// so keeping it current costs no system call. It outlives the process, but not the machine.
#pragma once

#include <optional>
#include <span>

#include "snapshot/journal/journal.h"
#include "snapshot/state/failure.h"

namespace trainback {

struct MarkerContents {
  int64_t step = 0;        // The state that the process had reached.
  bool under_way = false;  // Whether it had begun that step.
  int signal = 0;          // The fault that ended it. 0 if it was killed, exited, or still runs.
  JournalEntry entry;      // The hashes of that step's batch, if it had been read.
  std::vector<RecordOrigin> records;
  JournalPart recent;
};

// Gives nothing if the file is missing or is not a whole marker.
std::optional<MarkerContents> read_marker(const Path& path);
// Whether it has a `signal`. This reads only a few bytes.
bool marker_shows_fault(const Path& path);

// Merges the marker's steps in [first, end) into `journal`, and returns those that it took. Where
// the two agree, the journal's entry stays, since only that has the metrics and the skipped
// records. From the first step on which they disagree, the marker's entries win, since the marker
// is newer.
JournalPart merge_marker(const MarkerContents& marker, int64_t first, int64_t end,
                         JournalPart& journal);

// The failure of a process that `signal` ended, or that just ended if that is 0.
Failure crash_failure(int signal, std::vector<RecordOrigin> records);

// The newest live StepMarker notes a fault (SIGSEGV, SIGBUS, SIGILL, SIGFPE or SIGABRT) in its
// file, and then calls the previous handler. Destruction removes the file.
class StepMarker {
 public:
  static constexpr size_t kRecentSteps = 2048;

  StepMarker(Path path, int64_t step);
  StepMarker(const StepMarker&) = delete;
  ~StepMarker();

  // May be called again, as more becomes known of the step.
  void begin(int64_t step, const JournalEntry& entry, std::span<const RecordOrigin> records);
  void complete(int64_t step, const JournalEntry& entry);
  // Replaces the entry of a recent step.
  void amend(int64_t step, const JournalEntry& entry);

  // Keeps the file after destruction, with no step under way.
  void leave_at(int64_t step);

  struct Head;
  struct Layout;

 private:
  void publish(Head head);

  MappedFile file_;
  Layout* mapped_;
  uint64_t sequence_ = 0;
};

}  // namespace trainback
