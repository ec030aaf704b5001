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
  buffer_.clear();
  input_->start_epoch();
}

bool Shuffle::next(RecordRef& record) {
  while (buffer_.size() < capacity_ && input_->next(spare_)) {
    buffer_.push_back(std::exchange(spare_, {}));
  }
  if (buffer_.empty()) return false;
  // The slot of a draw soon to come is known already, and fetching it takes longer than drawing it.
  ahead_.set_counter(stream_.counter() + kWordsAhead);
  const RecordRef& soon = buffer_[ahead_.below(buffer_.size())];
  __builtin_prefetch(&soon.place);
  __builtin_prefetch(&soon.by_value);  // A slot lies across two lines of the cache.
  std::swap(buffer_[stream_.below(buffer_.size())], buffer_.back());
  spare_ = std::exchange(record, std::move(buffer_.back()));
  buffer_.pop_back();
  return true;
}

void Shuffle::save(State& state) const {
  input_->save(state);
  save_places(state, name_, buffer_);
  stream_.save(state, "rng/" + name_);
}

void Shuffle::restore(const State& state) {
  input_->restore(state);
  buffer_ = restore_places(state, name_, dataset_);
  stream_.restore(state, "rng/" + name_);
  ahead_ = stream_;
}

uint64_t Shuffle::hash_streams() const { return stream_.mixed_into(input_->hash_streams()); }

void Shuffle::list_held(std::vector<RecordRef*>& records) {
  input_->list_held(records);
  for (RecordRef& record : buffer_) records.push_back(&record);
}

}  // namespace trainback
