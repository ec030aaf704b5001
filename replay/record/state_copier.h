// Copies what a client has only lent, into memory that is used again for each snapshot: the first
// touch of fresh memory costs more than the copy does.
#pragma once

#include "base/memory.h"
#include "snapshot/state/state.h"

namespace trainback {

uint64_t lent_bytes(const State& state);

class StateCopier {
 public:
  // Takes the memory for a copy of that state, unless the process might need it for itself.
  bool make_room_for(const State& state);

  // The result no longer depends on the client. It is valid until the next call of any method.
  State detach(const State& state);

  // Lets the system have the memory if it runs short before the next copy.
  void rest();

 private:
  void reserve(size_t bytes);
  void release();

  Allocation<std::byte> memory_;
  size_t capacity_ = 0;
};

}  // namespace trainback
