// What the writer of a slice file tells the process that writes the manifest. It is never stored.
#pragma once

#include "snapshot/file/internal/manifest.h"

namespace trainback::internal {

struct SliceReceipt {
  struct Slice {
    std::string path;
    Box box;
    std::vector<Hash128> hashes;
  };

  SliceFile file;
  std::vector<int64_t> bases;
  std::vector<Slice> slices;

  Buffer packed() const;
};

// Gives each remote entry of the state a grid in place of its chunks. The receipts are in the order
// of the ranks. Throws Error unless their slices make up just those entries.
void enter_slices(const std::vector<Buffer>& receipts, const State& state, Manifest& manifest);

}  // namespace trainback::internal
