// Adds snapshots to a run, each based on the previous one, and thins out old ones as the limits and
// the disk's free space require.
#pragma once

#include "replay/record/retention.h"
#include "replay/record/unchanged_entries.h"
#include "replay/verify/peers.h"
#include "snapshot/run/run_writer.h"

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
  SnapshotKeeper(RunWriter& writer, const Cadence& cadence, SnapshotHelpers* helpers, Peers* peers,
                 Notify notify)
      : writer_(writer),
        cadence_(cadence),
        helpers_(helpers),
        peers_(peers),
        notify_(std::move(notify)),
        layout_{.parts = helpers != nullptr ? helpers->parts() : 1} {}

  // Sets the newest valid snapshot. The next snapshot may be based on it, unless replace_newest()
  // is called.
  void go_on_from(int64_t step);
  void replace_newest() { layout_.previous.reset(); }

  // The snapshots from which these states replay are not thinned out.
  void protect(std::vector<int64_t> states) { needed_ = std::move(states); }

  // Call before each add(), between steps, and once the last add() has returned.
  void announce(int64_t step) {
    if (helpers_ != nullptr) helpers_->start_parts(step, layout_.previous);
  }

  // On return it is durable and in the index. Returns its digest, or nothing if a peer has
  // gone before it had written its slices.
  std::optional<Hash128> add(const Snapshot& snapshot);

  // Calls `write`, and again after thinning out a snapshot for as long as it finds the disk full.
  void with_room(const std::function<void()>& write);

 private:
  Retention& retention();
  void plan_slice_files(const Snapshot& snapshot);
  Snapshot write(const Snapshot& snapshot);
  bool make_room();
  void note_thinned(int64_t step, const Retention::Held& held);

  RunWriter& writer_;
  Cadence cadence_;
  SnapshotHelpers* helpers_;
  Peers* peers_;
  Notify notify_;
  SnapshotLayout layout_;
  UnchangedEntries unchanged_;  // Since `layout_.previous`.
  int64_t newest_ = -1;
  std::optional<Retention> retention_;  // Made when it is first needed, since that reads files.
  std::vector<int64_t> needed_;
  JournalPart unindexed_;
  bool told_of_budget_ = false;
  bool told_of_disk_ = false;
};

}  // namespace trainback
