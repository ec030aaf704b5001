// The messages that a run folder and a bundle both hold.
#pragma once

#include "schema/run.capnp.h"
#include "snapshot/file/internal/messages.h"
#include "snapshot/run/run_folder.h"

namespace trainback::internal {

RunInfo from_message(schema::RunInfo::Reader in);
void to_message(const RunInfo& info, schema::RunInfo::Builder out);

RecordedFailure from_message(schema::Failure::Reader in);  // Throws Damage.
void to_message(const RecordedFailure& recorded, schema::Failure::Builder out);

}  // namespace trainback::internal
