// The journal and the step index, in one LMDB file. The index holds the digest of each state that
// was saved, and outlives the snapshot. Losing this file costs verification, never a snapshot.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <set>

#include "base/files.h"
#include "base/hash.h"
#include "snapshot/state/journal_entry.h"

namespace trainback {

inline constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

// The journal's entries for a range of steps.
struct JournalPart {
  std::map<int64_t, JournalEntry> steps;
  std::map<int64_t, Hash128> digests;
  std::set<int64_t> thinned;  // Those of `digests` whose snapshots were removed on purpose.
};

// Holds nothing open between calls. Any number of readers may work beside the one writer, and they
// change no byte. A missing file reads as empty; a broken one throws Damage.
class Journal {
 public:
  explicit Journal(Path path) : path_(std::move(path)) {}

  JournalPart read(int64_t first = 0, int64_t end = kEndless) const;

  // Gives the steps of that range a few thousand at a time, in order.
  void scan(int64_t first, int64_t end, const std::function<void(const JournalPart&)>& take) const;

  // The state after the last step that is recorded, or 0.
  int64_t end() const;

  // Reads every byte that is in use, and returns the whole index without the steps.
  JournalPart check() const;

  // Atomic, and durable on return. A step that replaces a different entry starts a new history, so
  // all later steps are dropped.
  void write(const JournalPart& part);

  // Drops the steps from `step` on, and the index entries after state `step`.
  void erase_from(int64_t step);

  // Replaces a damaged journal with the entries that can still be read, and returns the number of
  // steps saved. The old file is renamed to `aside`.
  size_t rebuild(const Path& aside);

  const Path& path() const { return path_; }

 private:
  Path path_;
  // The file's size after the last write. A file of another size is checked before it is written
  // to.
  std::optional<uint64_t> trusted_bytes_;
};

}  // namespace trainback
