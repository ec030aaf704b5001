// What is remembered of one step: enough to tell whether a replay repeats it, and if it does not,
// whether the data, the random streams or the arithmetic moved.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "snapshot/state/failure.h"

namespace trainback {

using Metrics = std::map<std::string, double>;

// A hash of a batch from which a single changed record can be found again: if only record i
// differs, `weighted` moves by exactly i + 1 times as much as `sum`.
struct BatchHash {
  uint64_t sum = 0;
  uint64_t weighted = 0;

  bool operator==(const BatchHash&) const = default;

  void add(size_t position, uint64_t record_hash) {
    sum += record_hash;
    weighted += (position + 1) * record_hash;
  }

  // The position of the one record in which two batches of `size` differ, if it is only one.
  std::optional<size_t> sole_difference(const BatchHash& other, size_t size) const {
    if (sum == other.sum) return std::nullopt;
    for (size_t position = 0; position < size; ++position) {
      if ((position + 1) * (sum - other.sum) == weighted - other.weighted) return position;
    }
    return std::nullopt;
  }
};

struct JournalEntry {
  BatchHash data;       // The bytes of the batch's records.
  uint64_t cursor = 0;  // Which records they were.
  uint64_t rng = 0;     // The random streams after the step.
  uint64_t update = 0;  // The step's result, such as the new weights.
  std::optional<double> loss;
  Metrics metrics;                    // For people to read: replay does not compare them.
  std::vector<RecordOrigin> skipped;  // Bad records that the step passed over.
};

// Stands for `data` in an entry whose data, update and loss a device had yet to deliver when it was
// written. Only its cursor and its random streams can be compared.
inline constexpr BatchHash kUnreadData{~uint64_t{0}, ~uint64_t{0}};
inline bool is_unread(const JournalEntry& entry) { return entry.data == kUnreadData; }

// Compares bits, but counts every NaN as the same value.
inline bool same_loss(std::optional<double> a, std::optional<double> b) {
  if (!a || !b) return !a && !b;
  if (std::isnan(*a)) return std::isnan(*b);
  return std::bit_cast<uint64_t>(*a) == std::bit_cast<uint64_t>(*b);
}

}  // namespace trainback
