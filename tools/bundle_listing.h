// What a bundle holds, since its data may be private.
#pragma once

#include "snapshot/bundle_file.h"
#include "tools/result.h"

namespace trainback {

// Adds the key `bundle`, and a few lines. `records` are those in its batches, if they are known.
void list_bundle(const Bundle& bundle, const Path& file, const std::vector<RecordOrigin>* records,
                 Result& result);

}  // namespace trainback
