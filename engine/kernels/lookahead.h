// Memory that is wanted soon, which a product fetches little by little beside its FMAs. Asked for
// all at once, it would hold up the loads that feed them, and processors drop some of the requests.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace trainback {

// A store to a line that another core has read waits until that core gives it up. This asks early.
[[gnu::always_inline]] inline void fetch_for_writing(const void* first, size_t bytes) {
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < std::min(bytes, 64 * kLine); at += kLine) {
    const char* line = static_cast<const char*>(first) + at;
#if defined(__x86_64__)
    asm volatile("prefetchw (%0)" : : "r"(line));  // The builtin needs a flag to give this.
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

class Lookahead {
 public:
  static constexpr int64_t kFetchedFloats = 32;  // Two lines of the cache.

  // Some rows of one column of that width.
  struct Piece {
    const float* row;
    int64_t stride;

    [[gnu::always_inline]] void fetch_row() {
      __builtin_prefetch(row);
      __builtin_prefetch(row + kFetchedFloats / 2);
      row += stride;
    }
  };

  // Only a hint: the rows need not exist, and too many calls are ignored.
  void add(const float* first, int64_t stride, int64_t rows, int64_t floats) {
    if (count_ == regions_.size()) return;
    if (stride == floats) {
      rows = (rows * floats + kFetchedFloats - 1) / kFetchedFloats;
      stride = floats = kFetchedFloats;
    }
    regions_[count_++] = {first, stride, rows, floats};
  }

  void clear() { taken_ = count_ = top_ = 0; }

  // When nothing is left, the piece stays at `idle`, which should be in the cache anyway.
  [[gnu::always_inline]] Piece take(int64_t rows, const float* idle) {
    if (taken_ == count_) return {idle, 0};
    Region& region = regions_[taken_];
    const Piece piece{region.first + top_ * region.stride, region.stride};
    top_ += rows;
    if (top_ >= region.rows) {
      top_ = 0;
      region.first += kFetchedFloats;
      region.floats -= kFetchedFloats;
      if (region.floats <= 0) ++taken_;
    }
    return piece;
  }

 private:
  struct Region {
    const float* first;
    int64_t stride;
    int64_t rows;
    int64_t floats;
  };

  size_t taken_ = 0;
  size_t count_ = 0;
  int64_t top_ = 0;
  std::array<Region, 12> regions_;
};

}  // namespace trainback
