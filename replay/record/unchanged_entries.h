// Knows which entries of a state are the very memory that the last snapshot saved.
#pragma once

#include <set>

#include "snapshot/state/state.h"

namespace trainback {

// It covers the incidental entries that have an owner, such as a script's large variables. It
// holds on to their owners, so that no address is used again. Weights are left out, since a client
// that lends them by an owner cannot write to that memory until the owner is released.
class UnchangedEntries {
 public:
  std::set<std::string> in(const State& state) const;
  void note_saved(const State& state);
  void forget() { saved_.clear(); }

 private:
  State::Entries saved_;
  int64_t snapshots_ = 0;
};

}  // namespace trainback
