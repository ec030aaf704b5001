// What a training loop gives trainback so that it can be recorded and replayed. The engine, a
// user's C++ loop and the Python adapters all come in through these two classes.
#pragma once

#include <optional>
#include <vector>

#include "replay/client/probe.h"
#include "snapshot/state/failure.h"
#include "snapshot/state/journal_entry.h"
#include "snapshot/state/state.h"

namespace trainback {

struct StepReport {
  JournalEntry entry;              // After a failure, as much as the step got to fill in.
  std::optional<Failure> failure;  // Its step is filled in for you.
  bool state_intact = false;       // After a failure: the step left the state as it found it.
  double untimed_seconds = 0;      // Spent on something else than training, such as validation.
  std::optional<State> batch;      // If StepOptions asked for it.
};

// What a replay asks of one step beyond running it. A client does what it can, and ignores the
// rest. The pointers are valid until that step is reported.
struct StepOptions {
  Probe* probe = nullptr;
  // Put the step's batch in StepReport::batch, in any form from which the client can run the step
  // with no dataset.
  bool keep_batch = false;
  const State* batch = nullptr;  // A batch from keep_batch, to use in place of the dataset.
  // Train on only these rows of the batch. They are ascending indices into last_batch().
  std::optional<std::vector<size_t>> rows;
};

class Peers;  // See replay/verify/peers.h.

// A loop that runs itself, and tells a Session about each step. Called between steps only, and on
// the thread that uses the Session.
class Client {
 public:
  virtual ~Client() = default;

  // An entry without an owner is copied or consumed before the next step. An entry with an owner is
  // saved in the background without a copy, and must not change until the owner is released.
  virtual State capture() = 0;
  virtual void restore(const State& state) = 0;

  // Like capture(), but entries with an owner may be incomplete until every function in `late` has
  // returned.
  virtual State capture_early(PendingCopies& /*late*/) { return capture(); }

  // For a client whose state lies in several processes. Only such a one captures remote entries,
  // and is given them to restore. They can be read until the session's call returns.
  virtual Peers* peers() { return nullptr; }

  // Whether restore() takes a large state's arrays as remote entries, and so needs no copy of it.
  virtual bool restores_from_disk() const { return false; }

  // The step of a snapshot that it has taken already, and so need not be given again.
  virtual std::optional<int64_t> loaded_step() const { return std::nullopt; }

  // The figures to show for the current state.
  virtual Metrics metrics() const { return {}; }

  // The records of the last step, in the order of its BatchHash.
  virtual std::vector<RecordOrigin> last_batch() const { return {}; }

  // Only a replay calls this, before each step.
  virtual void prepare_step(const StepOptions& /*options*/) {}

  // A snapshot is restored only into a client with the same version.
  virtual uint32_t numerics_version() const { return 0; }
};

// A loop that trainback can run a step at a time.
class Steppable : public Client {
 public:
  virtual bool finished() const = 0;
  virtual StepReport step() = 0;

  // Moves the data on by one step without training, and returns that step's `data` and `cursor`.
  // The rest of the state is then stale until it is restored. A client that cannot returns nothing.
  virtual std::optional<JournalEntry> step_data_only() { return std::nullopt; }
};

}  // namespace trainback
