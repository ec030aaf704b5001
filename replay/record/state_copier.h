// Copies what a client has only lent, into memory that is used again for each snapshot: the first
// touch of fresh memory costs more than the copy does.
#pragma once

#include "base/memory.h"
#include "snapshot/state/state.h"

namespace trainback {

class StateCopier {
 public:
  // The result no longer depends on the client. It is valid until the next call.
  State detach(const State& state);

 private:
  Allocation<std::byte> memory_;
  size_t capacity_ = 0;
};

}  // namespace trainback
