// Reads one entry of a snapshot, at a cost that does not depend on the size of the others.
#pragma once

#include "snapshot/file/snapshot_file.h"

namespace trainback {

// Nothing if there is no such entry, or if it has more than `max_bytes`. Checks only the bytes that
// it reads, and throws as read_snapshot() does.
std::optional<Entry> read_entry(const Path& snapshot, const std::string& path, size_t max_bytes);

}  // namespace trainback
