// In a bucket, a journal is a folder of segments: LMDB files that never change. Each replaces all
// steps from its first one on, and the whole index. See docs/format.md.
#pragma once

#include "snapshot/journal/journal.h"

namespace trainback::internal {

struct Segment {
  Path file;
  int64_t number = 0;  // 0 for the journal's own file, which lies under all segments.
  int64_t first = 0;
  int64_t end = kEndless;  // Where a later one takes over. It is `first` if nothing of it holds.
};

Path segment_path(const Path& journal, int64_t number, int64_t first);

// The oldest first. A journal on a disk is usually its own file alone.
std::vector<Segment> list_segments(const Path& journal);

JournalPart read_index(const Path& journal);  // Whole, and without reading any step.

}  // namespace trainback::internal
