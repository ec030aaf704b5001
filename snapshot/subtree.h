// One state inside another. A prefix ends with "/". The entries' bytes are shared, not copied.
#pragma once

#include "snapshot/state.h"

namespace trainback {

inline State subtree(const State& state, const std::string& prefix) {
  State part;
  for (auto at = state.entries().lower_bound(prefix);
       at != state.entries().end() && at->first.starts_with(prefix); ++at) {
    part.add(at->first.substr(prefix.size()), at->second);
  }
  return part;
}

inline void add_subtree(State& state, const std::string& prefix, const State& part) {
  for (const auto& [path, entry] : part.entries()) state.add(prefix + path, entry);
}

}  // namespace trainback
