#include "engine/data/order/mix.h"

namespace trainback {

Mix::Mix(std::vector<Order> inputs, std::vector<double> weights, std::optional<Stream> stream)
    : inputs_(std::move(inputs)),
      weights_(std::move(weights)),
      stream_(stream),
      ended_(inputs_.size()) {}

void Mix::start_epoch() {
  ended_.assign(inputs_.size(), 0);
  for (const Order& input : inputs_) input->start_epoch();
}

std::optional<size_t> Mix::choose() {
  double total = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) total += ended_[i] != 0 ? 0 : weights_[i];
  if (total == 0) return std::nullopt;
  double draw = stream_ ? stream_->word() * 0x1p-32 * total : 0;
  size_t chosen = 0;
  for (size_t i = 0; i < inputs_.size() && draw >= 0; ++i) {
    if (ended_[i] != 0) continue;
    chosen = i;
    draw -= weights_[i];
  }
  return chosen;
}

bool Mix::next(RecordRef& record) {
  while (const std::optional<size_t> chosen = choose()) {
    if (inputs_[*chosen]->next(record)) return true;
    ended_[*chosen] = 1;
  }
  return false;
}

void Mix::save(State& state) const {
  for (const Order& input : inputs_) input->save(state);
  state.put("data/mix/ended", ended_);
  if (stream_) stream_->save(state, "rng/data/mix");
}

void Mix::restore(const State& state) {
  for (const Order& input : inputs_) input->restore(state);
  state.read_into<uint8_t>("data/mix/ended", ended_, {std::ssize(ended_)});
  if (stream_) stream_->restore(state, "rng/data/mix");
}

uint64_t Mix::hash_streams() const {
  uint64_t hash = 0;
  for (const Order& input : inputs_) hash = 3 * hash + input->hash_streams();
  return stream_ ? stream_->mixed_into(hash) : hash;
}

void Mix::list_held(std::vector<RecordRef*>& records) {
  for (const Order& input : inputs_) input->list_held(records);
}

}  // namespace trainback
