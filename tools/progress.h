// Shows how far a run is, on standard error: a bar on a terminal, and plain lines in a log.
#pragma once

#include <functional>

#include "replay/drive.h"

namespace trainback {

class Progress {
 public:
  // `last_step` may be an estimate that improves. `describe_epoch` heads the lines with metrics.
  Progress(int64_t first_step, std::function<double()> last_step,
           std::function<std::string()> describe_epoch);
  Progress(const Progress&) = delete;
  ~Progress();

  StepObserver observer() {
    return [this](int64_t step, const JournalEntry& entry) { update(step, entry); };
  }

 private:
  void update(int64_t step, const JournalEntry& entry);

  int64_t first_step_;
  std::function<double()> last_step_;
  std::function<std::string()> describe_epoch_;
  bool terminal_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
  double loss_sum_ = 0;  // Since it was last shown.
  int64_t losses_ = 0;
};

}  // namespace trainback
