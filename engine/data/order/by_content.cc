#include "engine/data/order/by_content.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "engine/data/packed_fields.h"

namespace trainback {
namespace {

class Filter : public ChainedOrder {
 public:
  Filter(Order input, Inspect inspect, std::function<bool(const Field&)> keeps)
      : ChainedOrder(std::move(input)), inspect_(std::move(inspect)), keeps_(std::move(keeps)) {}

  bool next(RecordRef& record) override try {
    while (input_->next(record)) {
      if (keeps_(inspect_(record))) return true;
    }
    return false;
  } catch (const BadRecord&) {
    return true;
  }

 private:
  Inspect inspect_;
  std::function<bool(const Field&)> keeps_;
};

class Pack : public ChainedOrder {
 public:
  Pack(Order input, Inspect inspect, const Dataset& dataset, std::string field, int64_t length,
       std::string name)
      : ChainedOrder(std::move(input)),
        inspect_(std::move(inspect)),
        dataset_(dataset),
        field_(std::move(field)),
        length_(length),
        name_(std::move(name)) {}

  void start_epoch() override {
    records_.clear();
    values_.clear();
    used_ = 0;
    input_->start_epoch();
  }

  bool next(RecordRef& record) override {
    if (values_.size() < records_.size()) reload();
    while (available() <= length_) {
      if (!input_->next(record)) return false;
      try {
        const Bytes values = inspect_(record).bytes;
        if (values.empty()) continue;
        values_.emplace_back(values.begin(), values.end());
        records_.push_back({record.place});
      } catch (const BadRecord&) {
        return true;
      }
    }
    cut_row(record);
    return true;
  }

  void save(State& state) const override {
    input_->save(state);
    save_places(state, name_, records_);
    state.put_scalar(name_ + "/used", used_);
  }

  void restore(const State& state) override {
    input_->restore(state);
    records_ = restore_places(state, name_, dataset_);
    used_ = state.count(name_ + "/used");
    if (records_.empty() && used_ > 0) throw Error("the snapshot's {}/used is of no record", name_);
    values_.clear();
  }

 private:
  static constexpr int64_t kItem = sizeof(int64_t);

  int64_t available() const {
    int64_t count = -used_;
    for (const Buffer& values : values_) count += std::ssize(values) / kItem;
    return count;
  }

  void reload() {
    for (RecordRef& record : records_) {
      try {
        const Bytes values = inspect_(record).bytes;
        values_.emplace_back(values.begin(), values.end());
      } catch (const BadRecord& bad) {
        throw Error("{} is not as it was: {}", describe(dataset_.origin_of(record.place)),
                    bad.what());
      }
    }
    if (used_ >= std::ssize(values_.front()) / kItem)
      throw Error("{} is shorter than it was",
                  describe(dataset_.origin_of(records_.front().place)));
  }

  void cut_row(RecordRef& row) {
    Buffer window;
    std::vector<int64_t> places;
    for (size_t i = 0; std::ssize(window) <= length_ * kItem; ++i) {
      const Bytes rest = Bytes(values_[i]).subspan(i == 0 ? used_ * kItem : 0);
      append(window,
             rest.first(std::min<size_t>(rest.size(), (length_ + 1) * kItem - window.size())));
      const RecordPlace& place = records_[i].place;
      places.insert(places.end(), {int64_t{place.file}, place.index, place.offset});
    }
    row = {.place = records_.front().place, .by_value = true};
    pack_numbers(row.bytes, field_, DType::kInt64, std::array{length_});
    append(row.bytes, Bytes(window).first(length_ * kItem));
    pack_numbers(row.bytes, "next", DType::kInt64, std::array{length_});
    append(row.bytes, Bytes(window).last(length_ * kItem));
    pack_numbers(row.bytes, kPackedFrom, DType::kInt64, std::array{std::ssize(places)});
    append(row.bytes, std::as_bytes(std::span(places)));

    int64_t spent = 0;
    for (used_ += length_; used_ >= std::ssize(values_[spent]) / kItem; ++spent)
      used_ -= std::ssize(values_[spent]) / kItem;
    values_.erase(values_.begin(), values_.begin() + spent);
    records_.erase(records_.begin(), records_.begin() + spent);
  }

  Inspect inspect_;
  const Dataset& dataset_;
  std::string field_;
  int64_t length_;
  std::string name_;
  std::vector<RecordRef> records_;  // Those with values left.
  std::vector<Buffer> values_;      // Of each. After a restore, none until they are needed.
  int64_t used_ = 0;                // Of the first.
};

}  // namespace

Order make_filter(Order input, Inspect inspect, std::function<bool(const Field&)> keeps) {
  return std::make_unique<Filter>(std::move(input), std::move(inspect), std::move(keeps));
}

Order make_pack(Order input, Inspect inspect, const Dataset& dataset, const std::string& field,
                int64_t length, const std::string& name) {
  return std::make_unique<Pack>(std::move(input), std::move(inspect), dataset, field, length, name);
}

}  // namespace trainback
