// Answers getdents64 for the folders that a traced program has changed.
#pragma once

#include <map>

#include "debug/isolation/call.h"
#include "debug/isolation/view.h"

namespace trainback::isolation {

// A listing is taken whole when the program starts to read it, and gets a range of positions of
// its own. The descriptor's real position says how far the program is, so dup, fork and rewinddir
// need no bookkeeping.
class Listings {
 public:
  void serve(Call& call, const View& view);

 private:
  struct Listing {
    std::string folder;
    std::vector<ListedName> names;  // Dropped once they have all been read.
    uint64_t end;
  };

  std::map<uint64_t, Listing> by_start_;
  uint64_t next_start_ = uint64_t{1} << 30;  // Past the small positions of real folders.
};

}  // namespace trainback::isolation
