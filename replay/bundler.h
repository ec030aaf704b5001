// Cuts the stretch that leads to a failure out of a run, so that it replays by itself.
#pragma once

#include "replay/rerun.h"

namespace trainback {

struct BundleOptions {
  std::optional<int64_t> from;  // By default, the last good state.
  std::optional<int64_t> to;    // By default, through the failure, or to the end.
  bool with_data = true;
  bool with_source = false;
  bool minimize = false;
  // Without that it starts at a snapshot, and holds no batch but the one kept with the failure.
  bool can_replay = true;
  Notify notify;
  // Needed without data. Blanks the records that the engine's cursors hold by value, and returns
  // the paths of those entries.
  std::function<std::vector<std::string>(State& state)> blank_rows;
};

struct Bundled {
  Bundle bundle;
  std::vector<RecordOrigin> records;  // Those that it holds, as far as the client names them.
  std::optional<Outcome> outcome;     // Of replaying it. Without batches, of replaying the run.
};

// Throws if the run's replay leaves the journal on the way, or if a bundle without data has no
// state to start from.
Bundled make_bundle(const Recording& recording, const MakeRerunner& make_rerunner,
                    const BundleOptions& options);

// Some of the rows below `count` for which `fails` is true, and from which none can be taken away.
// It must be true for all of them together. `likely` is tried first.
std::vector<size_t> fewest_rows(size_t count, const std::vector<size_t>& likely,
                                const std::function<bool(const std::vector<size_t>&)>& fails);

}  // namespace trainback
