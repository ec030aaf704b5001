// Which of a batch's shards each process of a team computes, and so which rows it decodes.
#pragma once

#include <cstdint>

#include "replay/client/team.h"

namespace trainback {

struct Stretch {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
  bool operator==(const Stretch&) const = default;

  // Part `part` of `parts` nearly equal parts of [0, count).
  static Stretch of(int64_t count, int64_t part, int64_t parts) {
    return {count * part / parts, count * (part + 1) / parts};
  }

  // Shards are summed in a fixed tree: their first half, rounded up, plus the rest.
  int64_t middle() const { return first + (size() + 1) / 2; }
};

struct ShardSplit {
  Team& team;
  int64_t shards;

  Stretch shards_of(int rank) const { return Stretch::of(shards, rank, team.size()); }
  Stretch rows_of(int rank, int64_t batch_rows) const {
    const Stretch own = shards_of(rank);
    return {batch_rows * own.first / shards, batch_rows * own.end / shards};
  }
};

}  // namespace trainback
