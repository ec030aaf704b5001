// Adds snapshots to a run, each leaning on the one before, and thins out the old ones.
#pragma once

#include "replay/retention.h"
#include "snapshot/run_writer.h"

namespace trainback {

class SnapshotKeeper {
 public:
  SnapshotKeeper(RunWriter& writer, const Cadence& cadence, Notify notify)
      : writer_(writer), budget_(cadence.budget), retention_(cadence), notify_(std::move(notify)) {}

  void go_on_from(int64_t step) { layout_.previous = step; }

  // On return it is durable and in the index. Returns its digest.
  Hash128 add(const Snapshot& snapshot, std::optional<int64_t> failing_step);

 private:
  void list_earlier_than(int64_t step);

  RunWriter& writer_;
  uint64_t budget_;
  Retention retention_;
  Notify notify_;
  SnapshotLayout layout_;
  bool listed_ = false;
  bool told_of_budget_ = false;
};

}  // namespace trainback
