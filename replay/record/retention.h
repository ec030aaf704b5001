// Decides which snapshots to remove: recent ones stay dense, and old ones thin out.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/hash.h"
#include "replay/client/cadence.h"

namespace trainback {

class Retention {
 public:
  struct Held {
    uint64_t bytes = 0;
    std::vector<int64_t> bases;
    std::optional<Hash128> digest;  // Unless it cannot be read.
  };
  using Removals = std::vector<std::pair<int64_t, Held>>;

  explicit Retention(const Cadence& cadence) : cadence_(cadence) {}

  bool keeps_all() const {
    return cadence_.every > 0 && cadence_.keep == 0 && cadence_.budget == 0;
  }

  void add(int64_t step, Held held) { held_[step] = std::move(held); }

  // Forgets the snapshots to remove, and returns them in an order that never leaves one without its
  // bases. These stay whatever the limits: the first, the newest, the pinned, the last at or before
  // each of `needed`, and the bases of all those. `state_bytes` scales the default budget.
  Removals thin(uint64_t state_bytes, const std::vector<int64_t>& needed,
                const std::function<bool(int64_t)>& is_pinned);

  // Like thin(), but removes one snapshot whatever the limits. Empty if all the rest must stay.
  Removals thin_one(const std::vector<int64_t>& needed,
                    const std::function<bool(int64_t)>& is_pinned);

  uint64_t bytes() const;

 private:
  using Choice = std::function<std::optional<int64_t>(const std::set<int64_t>& kept, size_t gone)>;
  Removals remove_chosen(const std::vector<int64_t>& needed,
                         const std::function<bool(int64_t)>& is_pinned, const Choice& choose);

  Cadence cadence_;
  std::map<int64_t, Held> held_;
};

}  // namespace trainback
