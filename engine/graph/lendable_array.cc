#include "engine/graph/lendable_array.h"

namespace trainback {

LendableArray::LendableArray(size_t count) : count_(count), current_(std::make_shared<Buffer>()) {
  current_->floats = allocate_zeros<float>(count);
}

void LendableArray::lend(State& state, const std::string& path, std::span<const float> part,
                         Shape shape) const {
  ++current_->loans;
  state.lend(path, part, std::move(shape)).owner = std::shared_ptr<const void>(
      part.data(),
      [buffer = current_](const void*) { buffer->loans.fetch_sub(1, std::memory_order_release); });
}

std::shared_ptr<const float> LendableArray::move_if_lent() {
  if (!current_ || !current_->is_lent()) return nullptr;
  if (!spare_ || spare_->is_lent()) {
    auto fresh = std::make_shared<Buffer>();
    fresh->floats = allocate_untouched<float>(count_);
    spare_ = std::move(fresh);
  }
  std::swap(current_, spare_);
  return {spare_, spare_->floats.get()};
}

void LendableArray::make_writable() {
  if (const auto before = move_if_lent()) std::copy_n(before.get(), count_, values().data());
}

}  // namespace trainback
