#include "engine/data/order/counted.h"

namespace trainback {
namespace {

class Counted : public ChainedOrder {
 public:
  Counted(Order input, int64_t count, std::string name)
      : ChainedOrder(std::move(input)), count_(count), name_(std::move(name)) {}

  void start_epoch() override {
    done_ = 0;
    input_->start_epoch();
  }

  void save(State& state) const override {
    input_->save(state);
    state.put_scalar(name_ + "/done", done_);
  }

  void restore(const State& state) override {
    input_->restore(state);
    done_ = state.count(name_ + "/done");
  }

 protected:
  int64_t count_;
  int64_t done_ = 0;
  std::string name_;
};

class Repeat : public Counted {
 public:
  using Counted::Counted;

  bool next(RecordRef& record) override {
    if (input_->next(record)) return true;
    if (done_ >= count_ - 1) return false;
    ++done_;
    input_->start_epoch();
    return input_->next(record);  // Nothing, repeated, ends at once.
  }
};

class Take : public Counted {
 public:
  using Counted::Counted;

  bool next(RecordRef& record) override {
    if (done_ >= count_ || !input_->next(record)) return false;
    ++done_;
    return true;
  }
};

class Skip : public Counted {
 public:
  using Counted::Counted;

  bool next(RecordRef& record) override {
    for (; done_ < count_; ++done_) {
      if (!input_->next(record)) return false;
    }
    return input_->next(record);
  }
};

}  // namespace

Order make_repeat(Order input, int64_t count, const std::string& name) {
  return std::make_unique<Repeat>(std::move(input), count, name);
}

Order make_take(Order input, int64_t count, const std::string& name) {
  return std::make_unique<Take>(std::move(input), count, name);
}

Order make_skip(Order input, int64_t count, const std::string& name) {
  return std::make_unique<Skip>(std::move(input), count, name);
}

}  // namespace trainback
