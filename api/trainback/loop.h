// Records a training loop of your own, and lets the `trainback` command replay it:
//
//   trainback::Run run("runs/a", client);
//   while (run.running() && !finished()) run.report(one_step());
//   return trainback::exit_code(run.finish());
//
// docs/cpp.md lists what is public. Any other name that comes with this header may change.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "base/error.h"
#include "replay/client/cadence.h"
#include "replay/client/client.h"
#include "replay/client/skips.h"
#include "replay/verify/outcome.h"
#include "snapshot/state/digest.h"

namespace trainback {

enum class OnChange : uint8_t { kStop, kAccept };

struct RunOptions {
  std::string name = "c++";  // Of the program. A run opens only under the name that recorded it.
  Cadence cadence;
  // Takes over SIGTERM and SIGINT, which then save at the end of the step and end running() a step
  // or two later, and SIGUSR1, which only saves. SIGPIPE and SIGXFSZ are ignored.
  bool handle_signals = false;
  Notify notify;  // By default, to standard error.
  // Values that the program is given and does not capture, such as a learning rate, by name.
  std::map<std::string, std::string> settings;
  // What a restart does if a setting or a repeated step is not as recorded: throw Error with the
  // run unchanged, or go on as the program now is. TRAINBACK_ON_CHANGE=accept chooses the latter
  // too.
  OnChange on_change = OnChange::kStop;
};

// Use it from one thread. Every call throws Error if the run cannot be read or written, and the
// snapshots that were made before stay whole.
class Run {
 public:
  // The client must be at state 0, and must outlive the run. Started by hand, the program records
  // to `folder`, and the client is restored from the newest snapshot there. Started by `trainback
  // replay DIR -- PROGRAM` or another command, it does what that needs, and writes no run.
  Run(const std::filesystem::path& folder, Client& client, const RunOptions& options = {});
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  int64_t step() const;  // The state that the client is in, and the number of its next step.
  bool running() const;  // Whether to take that step.
  void report(StepReport report);

  // Call once. It saves the state, unless a failed step spoiled it; on return all is durable.
  Outcome finish();

  // The rest is optional, and serves the debugging commands.

  // What a replay asks of the next step, and what a fork is to pass over.
  const StepOptions& step_options() const;
  const Skips& skips() const;

  // Says which batch the step is about to use, so that a crash in it is known with its records.
  void begin_step(const JournalEntry& entry, std::span<const RecordOrigin> records);

  // Offers that batch for a bundle, which gives it back in step_options().
  void keep_batch(const State& batch, std::span<const RecordOrigin> records);

 private:
  std::unique_ptr<class ProgramSession> session_;
};

}  // namespace trainback
