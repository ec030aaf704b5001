// Draws each record from one of several orders, by weight, until all of them have ended.
#pragma once

#include <optional>

#include "engine/data/order/record_order.h"
#include "engine/rng/stream.h"

namespace trainback {

class Mix : public RecordOrder {
 public:
  // Without a stream, the inputs come one after the other.
  Mix(std::vector<Order> inputs, std::vector<double> weights, std::optional<Stream> stream);

  void start_epoch() override;
  bool next(RecordRef& record) override;
  void save(State& state) const override;
  void restore(const State& state) override;
  uint64_t hash_streams() const override;
  void list_held(std::vector<RecordRef*>& records) override;

 private:
  std::optional<size_t> choose();

  std::vector<Order> inputs_;
  std::vector<double> weights_;
  std::optional<Stream> stream_;
  std::vector<uint8_t> ended_;
};

}  // namespace trainback
