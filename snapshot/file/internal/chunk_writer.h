// Compresses entries into the body of a file, on several threads.
#pragma once

#include "snapshot/file/internal/bases.h"

namespace trainback::internal {

// Without its chunks' contents, which all lie in part 0.
StoredEntry planned_entry(const std::string& path, const Entry& entry);

// Appends those chunks of `entries` that lie in that part, fills them in, and returns them. `state`
// has their values.
std::vector<StoredChunk> write_chunks(const State& state, std::span<StoredEntry> entries,
                                      unsigned part, const Bases& bases, AtomicFile& file);

// Ends the file with the manifest, after filling in its digest and its bases.
void commit(Manifest& manifest, ContainerWriter& container);

}  // namespace trainback::internal
