// A shuffle buffer, as in tf.data: it is topped up, and one record is drawn from it at random.
#pragma once

#include "engine/data/order/record_order.h"
#include "engine/rng/stream.h"

namespace trainback {

class Shuffle : public ChainedOrder {
 public:
  // `name` is that of its random stream and of its entries in the state.
  Shuffle(std::unique_ptr<RecordOrder> input, const Dataset& dataset, int64_t capacity,
          uint64_t seed, const std::string& name);

  void start_epoch() override;
  bool next(RecordRef& record) override;
  void save(State& state) const override;
  void restore(const State& state) override;
  uint64_t hash_streams() const override;
  void list_held(std::vector<RecordRef*>& records) override;

 private:
  static constexpr uint64_t kWordsAhead = 16;
  static constexpr size_t kSlackBytes = 1024;

  const Dataset& dataset_;
  size_t capacity_;
  std::string name_;
  Stream stream_;
  Stream ahead_;  // A copy, for prefetching only.
  std::vector<RecordRef> slots_;
  size_t fill_ = 0;  // The slots after these are only memory for the records that come in.
};

}  // namespace trainback
