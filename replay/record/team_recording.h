// Records a run that a team steps together, each process with the same state. The leader has the
// one Recorder and decides all: when to step, to save, to go back and to stop. The others do as
// they are told, and each writes its part of a snapshot.
#pragma once

#include "replay/client/team.h"
#include "replay/record/recorder.h"

namespace trainback {

// Pass a Leader to the Recorder both as its client and as its snapshot helpers.
class Leader final : public Steppable, public SnapshotHelpers {
 public:
  // A signal that another process gets is passed on to `requests`.
  Leader(Team& team, Steppable& client, Requests& requests)
      : team_(team), client_(client), requests_(requests) {}

  State capture() override { return client_.capture(); }
  void restore(const State& state) override;
  Metrics metrics() const override { return client_.metrics(); }
  std::vector<RecordOrigin> last_batch() const override { return client_.last_batch(); }
  uint32_t numerics_version() const override { return client_.numerics_version(); }
  bool finished() const override { return client_.finished(); }
  StepReport step() override;

  unsigned parts() const override { return team_.size(); }
  void start_parts(int64_t step, std::optional<int64_t> previous) override;
  std::vector<Buffer> await_parts() override;

  // Call once the recording is finished: follow() then returns in the others.
  void dismiss();

  struct Order;

 private:
  void broadcast_order(const Order& order);

  Team& team_;
  Steppable& client_;
  Requests& requests_;
  uint64_t last_update_ = 0;
};

// The loop of every process but the leader. `run` need not exist until the leader has made it.
void follow(Team& team, Steppable& client, const Path& run, Requests& requests);

}  // namespace trainback
