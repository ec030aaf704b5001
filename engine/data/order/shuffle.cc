#include "engine/data/order/shuffle.h"

#include <utility>

namespace trainback {

Shuffle::Shuffle(std::unique_ptr<RecordOrder> input, const Dataset& dataset, int64_t capacity,
                 uint64_t seed, const std::string& name)
    : ChainedOrder(std::move(input)),
      dataset_(dataset),
      capacity_(capacity),
      name_(name),
      stream_(seed, name),
      ahead_(stream_) {}

void Shuffle::start_epoch() {
  fill_ = 0;
  input_->start_epoch();
}

bool Shuffle::next(RecordRef& record) {
  for (; fill_ < capacity_; ++fill_) {
    if (fill_ == slots_.size()) slots_.emplace_back();
    if (!input_->next(slots_[fill_])) break;
    // Or each slot would in time grow to the size of the largest record.
    Buffer& bytes = slots_[fill_].bytes;
    if (bytes.capacity() > 2 * bytes.size() + kSlackBytes) bytes.shrink_to_fit();
  }
  if (fill_ == 0) return false;
  // The slot of a draw soon to come is known already, and fetching it takes longer than drawing it.
  ahead_.set_counter(stream_.counter() + kWordsAhead);
  const RecordRef& soon = slots_[ahead_.below(fill_)];
  __builtin_prefetch(&soon.place);
  __builtin_prefetch(&soon.by_value);  // A slot lies across two lines of the cache.
  RecordRef& drawn = slots_[stream_.below(fill_)];
  std::swap(record, drawn);
  std::swap(drawn, slots_[--fill_]);
  return true;
}

void Shuffle::save(State& state) const {
  input_->save(state);
  save_places(state, name_, std::span(slots_).first(fill_));
  stream_.save(state, "rng/" + name_);
}

void Shuffle::restore(const State& state) {
  input_->restore(state);
  slots_ = restore_places(state, name_, dataset_);
  fill_ = slots_.size();
  stream_.restore(state, "rng/" + name_);
  ahead_ = stream_;
}

uint64_t Shuffle::hash_streams() const { return stream_.mixed_into(input_->hash_streams()); }

void Shuffle::list_held(std::vector<RecordRef*>& records) {
  input_->list_held(records);
  for (RecordRef& record : std::span(slots_).first(fill_)) records.push_back(&record);
}

}  // namespace trainback
