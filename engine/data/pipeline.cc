#include "engine/data/pipeline.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "engine/data/blank_rows.h"
#include "engine/kernels/lookahead.h"
#include "snapshot/state/state.h"

namespace trainback {
namespace {

constexpr size_t kRowsAhead = 3;
constexpr size_t kRowsInSlice = 4;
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

std::vector<RecordRef*> addresses_of(std::vector<RecordRef>& records) {
  std::vector<RecordRef*> addresses;
  addresses.reserve(records.size());
  for (RecordRef& record : records) addresses.push_back(&record);
  return addresses;
}

Skips read_skips(const Settings& data) {
  Skips skips;
  for (const std::string_view key : {"skip_records", "skip_steps"}) {
    if (!data.has(key)) continue;
    for (const std::string& text : data.texts(key)) {
      try {
        key == "skip_records" ? skips.add_record(text) : skips.add_steps(text);
      } catch (const Error& error) {
        data.fail(key, error.what());
      }
    }
  }
  return skips;
}

}  // namespace

Pipeline::Pipeline(const Settings& data, const Settings& listing, const Path& folder, uint64_t seed,
                   Purpose purpose, Compute& compute, std::span<const StageType> own_stages,
                   const State* kept)
    : compute_(compute),
      purpose_(purpose),
      dataset_(
          data, listing, folder,
          kept != nullptr ? std::optional(kept->vector<uint32_t>("files/counts")) : std::nullopt),
      plan_(plan_pipeline(data, listing, dataset_, seed, purpose, own_stages)),
      decoder_(dataset_, std::move(plan_.decoding), seed, compute),
      order_(kept != nullptr ? nullptr : plan_.make_order(decoder_, plan_.ahead)),
      skips_(read_skips(data)) {
  if (kept == nullptr) return;
  kept_ = {*kept};
  if (kept->entries().contains("batches_in_epoch"))
    batches_in_epoch_ = kept->count("batches_in_epoch");
}

std::vector<FieldSpec> Pipeline::probe(std::span<const std::string> fields) {
  if (kept_) return kept_fields(fields);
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
  chosen_.reset();
  if (kept_) {
    decode_chosen(wanted_in_next());
    if (batch_.failure && plan_.skips_bad_records) {
      std::vector<size_t> good = *chosen_;
      for (const size_t row : bad_rows()) std::erase(good, (*chosen_)[row]);
      decode_chosen(std::move(good));
    }
    return batch_;
  }
  // The state may come from a run that did not skip them.
  if (plan_.skips_bad_records && !is_screened_) replace_bad_records();
  const bool screened = std::exchange(is_screened_, false);
  if (std::ranges::any_of(next_, [this](const RecordRef& next) { return is_left_out(next); })) {
    decode_chosen(wanted_in_next());
  } else if (screened) {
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

bool Pipeline::is_left_out(const RecordRef& record) const {
  return !skips_.records.empty() &&
         std::ranges::any_of(decoder_.places_of(record), [this](const RecordPlace& place) {
           return skips_.leaves_out(dataset_.names()[place.file], place.index);
         });
}

std::vector<size_t> Pipeline::wanted_in_next() const {
  std::vector<size_t> wanted;
  for (size_t at = 0; at < next_.size(); ++at) {
    if (!is_left_out(next_[at])) wanted.push_back(at);
  }
  return wanted;
}

bool Pipeline::next_is_left_out() {
  return !skips_.records.empty() && !kept_ && wanted_in_next().empty();
}

const Batch& Pipeline::narrow(std::span<const size_t> rows) {
  std::vector<size_t> chosen;
  for (size_t row = 0; row < batch_.places.size(); ++row) {
    if (std::ranges::binary_search(rows, row)) chosen.push_back(place_in_next(row));
  }
  decode_chosen(std::move(chosen));
  return batch_;
}

void Pipeline::decode_chosen(std::vector<size_t> chosen) {
  std::vector<RecordRef> records;
  std::vector<int64_t> rows;
  for (const size_t at : chosen) {
    records.push_back(std::move(next_[at]));
    rows.push_back(kept_ ? kept_->rows[at] : static_cast<int64_t>(at));
  }
  decoder_.decode(records, position_, batch_, rows);
  for (size_t row = 0; row < chosen.size(); ++row) next_[chosen[row]] = std::move(records[row]);
  chosen_ = std::move(chosen);
  if (!kept_) return;
  batch_.data_hash = {};
  for (size_t row = 0; row < records.size(); ++row) batch_.data_hash.add(row, hash_of_row(row));
  if (records.size() == next_.size())
    batch_.cursor_hash = kept_->step.scalar<uint64_t>("cursor_hash");
}

uint64_t Pipeline::hash_of_row(size_t row) const {
  return decoder_.hash_of(row) ^ (kept_ ? kept_->hash_masks[place_in_next(row)] : 0);
}

std::vector<size_t> Pipeline::bad_rows() const {
  std::vector<size_t> rows;
  for (size_t row = 0; row < batch_.places.size(); ++row) {
    if (decoder_.failure_of(row) != nullptr) rows.push_back(row);
  }
  return rows;
}

uint64_t Pipeline::hash_streams() const {
  if (kept_) return kept_->step.scalar<uint64_t>("streams_after");
  return decoder_.mix_streams_into(order_->hash_streams());
}

bool Pipeline::advance() {
  if (kept_) return advance_kept();
  fetch_after_restore();
  position_ += next_.size();
  ++batch_in_epoch_;
  just_skipped_.clear();
  for (const RecordRef& record : next_) {
    if (is_left_out(record)) just_skipped_.push_back(dataset_.origin_of(record.place));
  }
  count_skipped();
  if (gather()) return false;
  count_skipped();
  ++epoch_;
  rewind();
  return true;
}

void Pipeline::rewind() {
  if (kept_) return;
  batch_in_epoch_ = 0;
  skipped_for_next_.clear();
  order_->start_epoch();
  if (gather()) return;
  throw Error("the data has {} records, which do not fill one batch of {}{}", next_.size(),
              batch_size(),
              skipped_for_next_.empty() ? "" : "; `trainback records` lists the bad ones");
}

ThreadPool::IdleWork Pipeline::gather_meanwhile() {
  gathered_.is_begun = true;
  return {compute_.pool(), [this] { return gather_slice(); }};
}

bool Pipeline::gather_slice() noexcept {
  if (gathered_.is_all || gathered_.error) return false;
  const size_t end = std::min<size_t>(gathered_.count + kRowsInSlice, batch_size());
  try {
    gathered_.count = fill(gathered_.records, gathered_.count, end);
    gathered_.is_all = gathered_.count < end;
  } catch (...) {
    gathered_.error = std::current_exception();  // It belongs to advance(), after the update.
  }
  return std::cmp_less(end, batch_size());
}

bool Pipeline::gather() {
  Gathered early = std::exchange(gathered_, {std::move(next_)});
  next_ = std::move(early.records);
  if (early.error) std::rethrow_exception(early.error);
  early.is_all ? next_.resize(early.count) : fill_from(early.count);
  is_screened_ = false;
  if (plan_.skips_bad_records) replace_bad_records();
  return plan_.drop_remainder ? std::ssize(next_) == batch_size() : !next_.empty();
}

// Returns where it has stopped, which is before `end` only if the epoch is over.
size_t Pipeline::fill(std::vector<RecordRef>& records, size_t row, size_t end) {
  for (; row < end; ++row) {
    if (row == records.size()) records.emplace_back();
    // New records go to the memory of the old ones, which other threads have decoded.
    if (row + 2 * kRowsAhead < records.size()) {
      fetch_for_writing(&records[row + 2 * kRowsAhead], sizeof(RecordRef));
    }
    if (row + kRowsAhead < records.size()) {
      const Buffer& bytes = records[row + kRowsAhead].bytes;
      fetch_for_writing(bytes.data(), bytes.size());
    }
    if (!order_->next(records[row])) break;
  }
  return row;
}

void Pipeline::fill_from(size_t row) { next_.resize(fill(next_, row, batch_size())); }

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
        if (!first_skipped_) first_skipped_ = *decoder_.failure_of(row);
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
  decode_chosen(wanted_in_next());
  std::vector<Failure> failures;
  for (const size_t row : bad_rows()) failures.push_back(*decoder_.failure_of(row));
  return failures;
}

void Pipeline::fetch_after_restore() {
  if (!std::exchange(restored_, false)) return;
  std::vector<RecordRef*> held = addresses_of(next_);
  order_->list_held(held);
  dataset_.fetch_slow(std::move(held), compute_.pool());
}

int64_t Pipeline::count_batches_in_epoch() const {
  if (plan_.endless) return std::numeric_limits<int64_t>::max();
  if (batches_in_epoch_) return *batches_in_epoch_;
  if (kept_) throw Error("the bundle does not know how long an epoch is, which a schedule needs");
  const Order order = plan_.make_order(decoder_, plan_.ahead);
  order->start_epoch();
  int64_t records = 0;
  for (RecordRef record; order->next(record);) ++records;
  batches_in_epoch_ =
      plan_.drop_remainder ? records / batch_size() : divide_up(records, batch_size());
  return *batches_in_epoch_;
}

double Pipeline::estimate_batches_in_epoch() const {
  if (plan_.endless || kept_) return INFINITY;
  if (!estimated_records_) estimated_records_ = dataset_.estimate_records();
  return std::max(1.0, *estimated_records_ / static_cast<double>(batch_size()));
}

void Pipeline::save(State& state) const {
  if (kept_) return add_subtree(state, "", kept_->cursor);
  if (gathered_.is_begun) throw Error("a step has failed halfway, so there is no state to save");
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
  decoder_.restore(state);
  epoch_ = state.count("data/epoch");
  batch_in_epoch_ = state.count("data/batch_in_epoch");
  position_ = state.scalar<uint64_t>("data/position");
  const bool has_skipped = state.entries().contains("data/skipped/count");
  skipped_count_ = has_skipped ? state.count("data/skipped/count") : 0;
  if (kept_) return restore_kept(state);
  order_->restore(state);
  gathered_ = {};
  next_ = restore_places(state, "data/next_batch", dataset_);
  if (next_.empty() || std::ssize(next_) > batch_size()) {
    throw Error("the snapshot's next batch has {} records, and a batch here has up to {}",
                next_.size(), batch_size());
  }
  std::vector<RecordRef*> held = addresses_of(next_);
  order_->list_held(held);
  refill_rows(held, dataset_, decoder_, plan_.decoding.packed_stages, compute_.pool());
  skipped_for_next_.clear();
  if (has_skipped) {
    skipped_for_next_ = restore_places(state, "data/skipped/for_next_batch", dataset_);
  }
  is_screened_ = false;
  restored_ = true;
}

}  // namespace trainback
