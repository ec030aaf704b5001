#include "engine/data/pipeline.h"

#include <utility>

#include "snapshot/error.h"

namespace trainback {

Pipeline::Pipeline(const Settings& data, const Settings& listing, const Path& folder, uint64_t seed,
                   Purpose purpose, Compute& compute)
    : dataset_(data, listing, folder),
      plan_(plan_pipeline(data, dataset_, seed, purpose)),
      decoder_(dataset_, std::move(plan_.stages), plan_.batch_where, seed, compute) {}

void Pipeline::start(std::span<const FieldSpec> columns) {
  for (const FieldSpec& spec : columns) {
    const int64_t bytes = element_count(Shape{batch_size(), static_cast<int64_t>(spec.bytes())});
    require_memory(bytes, "a batch");
    batch_.columns.push_back({spec, allocate_untouched<std::byte>(bytes)});
  }
  rewind();
  size_t bytes = 0;
  for (const RecordRef& record : next_) bytes += record.bytes.size();
  mean_record_bytes_ = static_cast<double>(bytes) / static_cast<double>(next_.size());
}

const Batch& Pipeline::load() {
  decoder_.decode(next_, position_, batch_);
  return batch_;
}

bool Pipeline::advance() {
  position_ += next_.size();
  ++batch_in_epoch_;
  if (gather()) return false;
  ++epoch_;
  rewind();
  return true;
}

void Pipeline::rewind() {
  batch_in_epoch_ = 0;
  plan_.order->start_epoch();
  if (gather()) return;
  throw Error("the data has {} records, which do not fill one batch of {}", next_.size(),
              batch_size());
}

bool Pipeline::gather() {
  size_t count = 0;
  for (; std::cmp_less(count, batch_size()); ++count) {
    if (count == next_.size()) next_.emplace_back();
    if (!plan_.order->next(next_[count])) break;
  }
  next_.resize(count);
  return plan_.drop_remainder ? std::cmp_equal(count, batch_size()) : count > 0;
}

int64_t Pipeline::count_batches_in_epoch() const {
  const int64_t records = dataset_.count_records();
  return plan_.drop_remainder ? records / batch_size() : divide_up(records, batch_size());
}

double Pipeline::estimate_batches_in_epoch() const {
  const double records = static_cast<double>(dataset_.total_bytes()) / mean_record_bytes_;
  return std::max(1.0, records / static_cast<double>(batch_size()));
}

void Pipeline::save(State& state) const {
  plan_.order->save(state);
  decoder_.save(state);
  save_places(state, "data/next_batch", next_);
  state.put_scalar("data/epoch", epoch_);
  state.put_scalar("data/batch_in_epoch", batch_in_epoch_);
  state.put_scalar("data/position", position_);
}

void Pipeline::restore(const State& state) {
  plan_.order->restore(state);
  decoder_.restore(state);
  next_ = restore_places(state, "data/next_batch", dataset_);
  if (next_.empty() || std::ssize(next_) > batch_size()) {
    throw Error("the snapshot's next batch has {} records, and a batch here has up to {}",
                next_.size(), batch_size());
  }
  epoch_ = state.count("data/epoch");
  batch_in_epoch_ = state.count("data/batch_in_epoch");
  position_ = state.scalar<uint64_t>("data/position");
}

}  // namespace trainback
