// Keeps a copy of a journal as segments that never change, which a mirror can upload one by one.
#pragma once

#include "snapshot/journal/journal.h"

namespace trainback {

bool journal_exists(const Path& path);  // As one file, or as segments.

// Adds one segment to `copy` if it lacks anything, and removes those that the new one replaces. The
// copy's index lists the `saved` states, and those that it listed before and still should have.
// With `rewrite`, the new segment replaces all.
//
// Returns the first step that `source` has replaced or dropped since the last call, if any.
std::optional<int64_t> update_copy(const Journal& source, const Journal& copy,
                                   const std::set<int64_t>& saved, bool rewrite);

}  // namespace trainback
