// States that long replays have reached and verified, so that the next replay can start there. They
// lie in the user's cache folder, and never in a run. Any of them may be deleted at any time.
#pragma once

#include "snapshot/run/recording.h"

namespace trainback::debug {

class ReplayCache {
 public:
  // `run` is a folder or a bucket's URL, and must outlive this object.
  explicit ReplayCache(const Recording& run);

  // The latest state up to `step` that lies past the run's own snapshot before it.
  std::optional<Shortcut> find(int64_t step, bool only_from_same_program) const;

  // Whether a state of this run would fit, both here and in `staging`.
  bool has_room(const Path& staging) const;

  // Copies the state in, and drops the least recently used ones. It fails without a word.
  void add(const Path& file, int64_t step, bool is_from_same_program) const;

 private:
  Path file_for(int64_t step, bool is_from_same_program) const;
  void make_room(uint64_t bytes) const;

  const Recording& run_;
  Path root_;    // Empty if the user has no cache folder.
  Path folder_;  // This run's.
  uint64_t limit_ = 0;
};

}  // namespace trainback::debug
