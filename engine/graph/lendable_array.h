// Floats that a snapshot can hold on to while training goes on. While they are lent, the next
// values are written to a second buffer, so that lending them copies nothing. On a device, what is
// lent is a copy that goes to the host beside the work, and the next writing waits for that copy.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "engine/kernels/compute.h"
#include "snapshot/state/state.h"

namespace trainback {

class LendableArray {
 public:
  LendableArray() = default;
  LendableArray(Compute& compute, size_t count);  // Of zeros.

  // Valid until the next call that prepares for writing. Make one of those before writing.
  std::span<float> values() const { return {current_ ? current_->floats.get() : nullptr, count_}; }

  // Adds some of the values, which then stay as they are for as long as the entry lives.
  // Waits for those of a device to arrive, unless it can leave that to `late`.
  void lend(State& state, const std::string& path, std::span<const float> part, Shape shape,
            PendingCopies* late) const;

  // Prepares for writing. If that takes another buffer, it returns the values, and the caller must
  // bring all of them over to values(): best piece by piece, as it works on them. Otherwise null.
  std::shared_ptr<const float> move_if_lent();

  // Prepares for writing, with the values in place.
  void make_writable();

 private:
  struct Buffer {
    Array<float> floats;
    std::atomic<int64_t> loans{0};

    bool is_lent() const { return loans.load(std::memory_order_acquire) > 0; }
  };

  Compute* compute_ = nullptr;
  size_t count_ = 0;
  std::shared_ptr<Buffer> current_;
  std::shared_ptr<Buffer> spare_;
  mutable std::shared_ptr<const Export> export_;  // Of the values as they are now, once asked for.
};

}  // namespace trainback
