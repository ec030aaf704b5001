// Makes a bundle from a run's stored files, with no replay. A restart keeps a replaced failure this
// way, and debug/bundle.h builds on the same steps.
#pragma once

#include "snapshot/run/recording.h"

namespace trainback {

// The recording's failure, from the snapshot before its last good state, with any kept batch.
Bundle stored_bundle(const Recording& recording);

// The steps of that, in order. The first sets the end and the failure, which `to` may cut off.
Bundle plan_bundle(const Recording& recording, std::optional<int64_t> to);
int64_t last_good_state(const Bundle& bundle);
// Starts the bundle at the last whole snapshot up to `from`. Adds the stored batches unless the
// bundle's contents are withheld.
void take_stored_start(Bundle& bundle, const Recording& recording, int64_t from,
                       const Notify& notify);
// Adds the journal and the run's redacted description, once the start and the batches are final.
void complete_bundle(Bundle& bundle, const Recording& recording, bool with_source,
                     const Notify& notify);

}  // namespace trainback
