// Where trainback keeps what it can make or fetch again.
#pragma once

#include "base/files.h"

namespace trainback {

// $TRAINBACK_CACHE, or else "trainback" in the user's cache folder; neither need exist yet. If the
// latter cannot be written, it is a private folder in the temporary one. Throws if that fails too.
Path cache_folder();

}  // namespace trainback
