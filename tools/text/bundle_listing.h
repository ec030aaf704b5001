// Lists what a bundle holds, so that its author can see whether it is safe to share.
#pragma once

#include "snapshot/run/bundle_file.h"
#include "tools/text/result.h"

namespace trainback {

// Adds the key `bundle`, and a few lines. `records` are those in its batches, if they are known.
void list_bundle(const Bundle& bundle, const Path& file, const std::vector<RecordOrigin>* records,
                 Result& result);

}  // namespace trainback
