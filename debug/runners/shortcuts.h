// Spares a program's replay the steps between the last snapshot and the state that it is after.
#pragma once

#include "debug/runners/child_process.h"

namespace trainback::debug {

// It tries the state that the recording has rewound to, then the cache, and last the snapshots.
class ShortcutReplays {
 public:
  explicit ShortcutReplays(Notify notify) : notify_(std::move(notify)) {}

  ReplayOutput replay(ChildProcess& child, const Recording& run, ReplayerOptions options);

 private:
  std::optional<ReplayOutput> try_from(const Shortcut& start, ChildProcess& child,
                                       const Recording& run, ReplayerOptions options);
  void tell_once(const std::string& note);

  Notify notify_;
  std::vector<std::string> told_;
  std::map<Path, bool> has_held_;  // By file: whether a verified replay from it has stood.
};

}  // namespace trainback::debug
