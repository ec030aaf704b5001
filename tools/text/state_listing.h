// One state's entries in a few numbers each, for `inspect`.
#pragma once

#include "tools/text/result.h"

namespace trainback {

void list_entries(const State& state, Result& result);

// The engine's random streams, its cursor and its shuffle buffers. A file whose name is not among
// `files` goes by its number.
void list_streams_and_cursor(const State& state, const std::vector<std::string>& files,
                             Result& result);

}  // namespace trainback
