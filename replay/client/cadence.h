// When to take a snapshot, and how many to keep.
#pragma once

#include <cstdint>
#include <string_view>

namespace trainback {

// A field that is 0 is not set.
struct Cadence {
  // A snapshot is due at each multiple of `every` steps, and `seconds` after the last one. With
  // neither, the interval follows what a snapshot is measured to cost.
  int64_t every = 0;
  double seconds = 0;

  // Only the newest `keep` stay, and the older ones thin out to fit in `budget` bytes. With
  // neither, all stay if `every` is set, and otherwise there is a default budget.
  int64_t keep = 0;
  uint64_t budget = 0;

  bool due_by_count(int64_t step) const { return every > 0 && step % every == 0; }
};

// Reads "500 MB", "1.5GiB" or a plain number of bytes. Throws Error.
uint64_t parse_byte_count(std::string_view text);

}  // namespace trainback
