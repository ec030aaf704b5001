#include "engine/data/pipeline.h"

#include <cmath>
#include <utility>

#include "snapshot/error.h"
#include "snapshot/hash.h"

namespace trainback {
namespace {

constexpr size_t kProbedRecords = 48;
constexpr int64_t kProbedInEachFile = 16;
// When one batch has passed over this many, it is the run file that is wrong.
constexpr size_t kMaxSkippedInBatch = 10000;

void set_up(Batch& batch, std::span<const FieldSpec> columns, int64_t rows) {
  for (const FieldSpec& spec : columns) {
    const int64_t bytes = element_count(Shape{rows, static_cast<int64_t>(spec.bytes())});
    require_memory(bytes, "a batch");
    batch.columns.push_back({spec, allocate_untouched<std::byte>(bytes)});
  }
}

}  // namespace

Pipeline::Pipeline(const Settings& data, const Settings& listing, const Path& folder, uint64_t seed,
                   Purpose purpose, Compute& compute, std::span<const StageType> own_stages)
    : compute_(compute),
      purpose_(purpose),
      dataset_(data, listing, folder),
      plan_(plan_pipeline(data, listing, dataset_, seed, purpose, own_stages)),
      decoder_(dataset_, std::move(plan_.decoding), seed, compute),
      order_(plan_.make_order(decoder_, plan_.ahead)) {}

std::vector<FieldSpec> Pipeline::probe(std::span<const std::string> fields) {
  std::vector<RecordRef> records;
  RecordRef record;
  if (plan_.by_content) {
    const Order order = plan_.make_order(decoder_, {});
    order->start_epoch();
    while (records.size() < kProbedRecords && order->next(record))
      records.push_back(std::exchange(record, {}));
    if (records.empty()) throw Error("nothing is left of the data after its filter or pack stage");
    return decoder_.probe(records, fields);
  }
  for (uint32_t file = 0; file < dataset_.names().size() && records.size() < kProbedRecords;
       ++file) {
    RecordPlace next{file};
    const auto reader = dataset_.open(next);
    while (next.index < kProbedInEachFile && reader->read(next, record))
      records.push_back(std::exchange(record, {}));
  }
  return decoder_.probe(records, fields);
}

void Pipeline::start(std::span<const FieldSpec> columns) {
  set_up(batch_, columns, batch_size());
  if (plan_.skips_bad_records) set_up(screened_, columns, batch_size());
  rewind();
}

const Batch& Pipeline::load() {
  fetch_after_restore();
  if (std::exchange(is_screened_, false)) {
    std::swap(batch_, screened_);
  } else {
    decoder_.decode(next_, position_, batch_);
  }
  for (const RecordRef& record : skipped_for_next_) {
    const uint64_t words[] = {batch_.cursor_hash, record.place.file,
                              static_cast<uint64_t>(record.place.index)};
    batch_.cursor_hash = hash64(std::as_bytes(std::span(words)));
  }
  return batch_;
}

bool Pipeline::advance() {
  fetch_after_restore();
  position_ += next_.size();
  ++batch_in_epoch_;
  just_skipped_.clear();
  count_skipped();
  if (gather()) return false;
  count_skipped();
  ++epoch_;
  rewind();
  return true;
}

void Pipeline::rewind() {
  batch_in_epoch_ = 0;
  skipped_for_next_.clear();
  order_->start_epoch();
  if (gather()) return;
  throw Error("the data has {} records, which do not fill one batch of {}{}", next_.size(),
              batch_size(),
              skipped_for_next_.empty() ? "" : "; `trainback records` lists the bad ones");
}

bool Pipeline::gather() {
  fill_from(0);
  is_screened_ = false;
  if (plan_.skips_bad_records) replace_bad_records();
  return plan_.drop_remainder ? std::ssize(next_) == batch_size() : !next_.empty();
}

void Pipeline::fill_from(size_t row) {
  for (; std::cmp_less(row, batch_size()); ++row) {
    if (row == next_.size()) next_.emplace_back();
    if (!order_->next(next_[row])) break;
  }
  next_.resize(row);
}

// The rest move up, and so draw the random numbers that they would if the bad ones were not there.
void Pipeline::replace_bad_records() {
  while (!next_.empty()) {
    decoder_.decode(next_, position_, screened_);
    is_screened_ = !screened_.failure || skipped_for_next_.size() >= kMaxSkippedInBatch;
    if (is_screened_) return;
    size_t kept = 0;
    for (size_t row = 0; row < next_.size(); ++row) {
      if (decoder_.failure_of(row) == nullptr) {
        std::swap(next_[kept++], next_[row]);
      } else {
        skipped_for_next_.push_back({next_[row].place});
      }
    }
    fill_from(kept);
  }
}

void Pipeline::count_skipped() {
  for (RecordOrigin& origin : skipped_for_next()) just_skipped_.push_back(std::move(origin));
  skipped_count_ += std::ssize(skipped_for_next_);
  skipped_for_next_.clear();
}

std::vector<RecordOrigin> Pipeline::skipped_for_next() const {
  std::vector<RecordOrigin> origins;
  origins.reserve(skipped_for_next_.size());
  for (const RecordRef& record : skipped_for_next_)
    origins.push_back(dataset_.origin_of(record.place));
  return origins;
}

std::vector<Failure> Pipeline::load_failures() {
  decoder_.decode(next_, position_, batch_);
  std::vector<Failure> failures;
  for (size_t row = 0; row < next_.size(); ++row) {
    if (const Failure* failure = decoder_.failure_of(row)) failures.push_back(*failure);
  }
  return failures;
}

void Pipeline::fetch_after_restore() {
  if (!std::exchange(restored_, false)) return;
  std::vector<RecordRef*> held;
  held.reserve(next_.size());
  for (RecordRef& record : next_) held.push_back(&record);
  order_->list_held(held);
  dataset_.fetch_slow(std::move(held), compute_.pool());
}

int64_t Pipeline::count_batches_in_epoch() const {
  if (plan_.endless) return std::numeric_limits<int64_t>::max();
  const Order order = plan_.make_order(decoder_, plan_.ahead);
  order->start_epoch();
  int64_t records = 0;
  for (RecordRef record; order->next(record);) ++records;
  return plan_.drop_remainder ? records / batch_size() : divide_up(records, batch_size());
}

double Pipeline::estimate_batches_in_epoch() const {
  if (plan_.endless) return INFINITY;
  if (!estimated_records_) estimated_records_ = dataset_.estimate_records();
  return std::max(1.0, *estimated_records_ / static_cast<double>(batch_size()));
}

void Pipeline::save(State& state) const {
  order_->save(state);
  decoder_.save(state);
  save_places(state, "data/next_batch", next_);
  state.put_scalar("data/epoch", epoch_);
  state.put_scalar("data/batch_in_epoch", batch_in_epoch_);
  state.put_scalar("data/position", position_);
  if (skipped_count_ == 0 && skipped_for_next_.empty()) return;
  save_places(state, "data/skipped/for_next_batch", skipped_for_next_);
  state.put_scalar("data/skipped/count", skipped_count_);
}

void Pipeline::restore(const State& state) {
  order_->restore(state);
  decoder_.restore(state);
  next_ = restore_places(state, "data/next_batch", dataset_);
  if (next_.empty() || std::ssize(next_) > batch_size()) {
    throw Error("the snapshot's next batch has {} records, and a batch here has up to {}",
                next_.size(), batch_size());
  }
  epoch_ = state.count("data/epoch");
  batch_in_epoch_ = state.count("data/batch_in_epoch");
  position_ = state.scalar<uint64_t>("data/position");
  skipped_count_ = 0;
  skipped_for_next_.clear();
  if (state.entries().contains("data/skipped/count")) {
    skipped_count_ = state.count("data/skipped/count");
    skipped_for_next_ = restore_places(state, "data/skipped/for_next_batch", dataset_);
  }
  is_screened_ = false;
  restored_ = true;
}

}  // namespace trainback
