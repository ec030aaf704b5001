#include "engine/graph/lendable_array.h"

#include <utility>

namespace trainback {

LendableArray::LendableArray(Compute& compute, size_t count)
    : compute_(&compute), count_(count), current_(std::make_shared<Buffer>()) {
  current_->floats = compute.zeros(static_cast<int64_t>(count));
}

void LendableArray::lend(State& state, const std::string& path, std::span<const float> part,
                         Shape shape, PendingCopies* late) const {
  if (Device* device = compute_->device()) {
    if (!export_) export_ = device->start_export(values());
    const std::span copy(export_->values() + (part.data() - values().data()), part.size());
    state.lend(path, copy, std::move(shape)).owner = export_;
    if (late == nullptr) return export_->wait();
    late->emplace_back([started = export_] { started->wait(); });
    return;
  }
  ++current_->loans;
  state.lend(path, part, std::move(shape)).owner = std::shared_ptr<const void>(
      part.data(),
      [buffer = current_](const void*) { buffer->loans.fetch_sub(1, std::memory_order_release); });
}

std::shared_ptr<const float> LendableArray::move_if_lent() {
  if (std::exchange(export_, nullptr)) compute_->device()->await_exports();
  if (!current_ || !current_->is_lent()) return nullptr;
  if (!spare_ || spare_->is_lent()) {
    auto fresh = std::make_shared<Buffer>();
    fresh->floats = compute_->allocate(static_cast<int64_t>(count_));
    spare_ = std::move(fresh);
  }
  std::swap(current_, spare_);
  return {spare_, spare_->floats.get()};
}

void LendableArray::make_writable() {
  if (const auto before = move_if_lent()) std::copy_n(before.get(), count_, values().data());
}

}  // namespace trainback
