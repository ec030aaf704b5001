// Adds snapshots to a run, each leaning on the one before, and thins out the old ones.
#pragma once

#include "replay/retention.h"
#include "snapshot/run_writer.h"

namespace trainback {

// Other processes that hold the same state, and write a part of each snapshot.
class SnapshotHelpers {
 public:
  virtual ~SnapshotHelpers() = default;

  virtual unsigned parts() const = 0;  // With this process's own.
  virtual void start_parts(int64_t step, std::optional<int64_t> previous) = 0;  // Between steps.
  virtual std::vector<Buffer> await_parts() = 0;  // On the thread that writes.
};

class SnapshotKeeper {
 public:
  SnapshotKeeper(RunWriter& writer, const Cadence& cadence, SnapshotHelpers* helpers, Notify notify)
      : writer_(writer),
        budget_(cadence.budget),
        retention_(cadence),
        helpers_(helpers),
        notify_(std::move(notify)),
        layout_{.parts = helpers != nullptr ? helpers->parts() : 1} {}

  void go_on_from(int64_t step) { layout_.previous = step; }

  // Call before each add(), between steps, and once the last add() has returned.
  void announce(int64_t step) {
    if (helpers_ != nullptr) helpers_->start_parts(step, layout_.previous);
  }

  // On return it is durable and in the index. Returns its digest. The snapshots from which the
  // states in `needed` replay are not thinned out.
  Hash128 add(const Snapshot& snapshot, const std::vector<int64_t>& needed);

 private:
  void list_earlier_than(int64_t step);

  RunWriter& writer_;
  uint64_t budget_;
  Retention retention_;
  SnapshotHelpers* helpers_;
  Notify notify_;
  SnapshotLayout layout_;
  bool listed_ = false;
  bool told_of_budget_ = false;
};

}  // namespace trainback
