// What a process that dies without warning leaves behind: the step under way with its batch, and
// the last journal entries, which may not have reached the journal. The file is mapped into memory,
// so keeping it current costs no system call. It outlives the process, but not the machine.
#pragma once

#include <optional>
#include <span>

#include "snapshot/failure.h"
#include "snapshot/journal.h"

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

// The failure of a process that `signal` ended, or that just ended if that is 0.
Failure crash_failure(int signal, std::vector<RecordOrigin> records);

// While the newest of these lives, a fault (SIGSEGV, SIGBUS, SIGILL, SIGFPE or SIGABRT) is noted in
// its file and then passed on to the handler that was there before. Destruction removes the file.
class StepMarker {
 public:
  static constexpr size_t kRecentSteps = 2048;

  StepMarker(Path path, int64_t step);
  StepMarker(const StepMarker&) = delete;
  ~StepMarker();

  // May be called again, as more becomes known of the step.
  void begin(int64_t step, const JournalEntry& entry, std::span<const RecordOrigin> records);
  void complete(int64_t step, const JournalEntry& entry);

  // Has the file stay behind, with no step under way.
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
