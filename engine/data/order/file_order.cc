#include "engine/data/order/file_order.h"

#include <algorithm>
#include <numeric>

#include "snapshot/error.h"

namespace trainback {

FileOrder::FileOrder(const Dataset& dataset, const Options& options)
    : dataset_(dataset),
      options_(options),
      files_(dataset.names().size()),
      slots_(std::min<size_t>(options.cycle, files_.size())) {
  std::iota(files_.begin(), files_.end(), 0);
}

void FileOrder::start_epoch() {
  if (options_.shuffle) files_ = options_.shuffle->permutation(std::ssize(files_));
  for (Slot& slot : slots_) slot = {};
  files_started_ = busy_slots_ = turn_ = 0;
  taken_in_turn_ = 0;
}

bool FileOrder::next(RecordRef& record) {
  while (busy_slots_ > 0 || files_started_ < files_.size()) {
    Slot& slot = slots_[turn_];
    if (!slot.next && files_started_ < files_.size()) {
      slot.next = RecordPlace{static_cast<uint32_t>(files_[files_started_++])};
      ++busy_slots_;
    }
    if (slot.next) {
      if (!slot.reader) slot.reader = dataset_.open(slot.next->file, true);
      record.place = *slot.next;
      if (slot.reader->read(slot.next->offset, record.bytes)) {
        ++slot.next->index;
        if (++taken_in_turn_ >= options_.block) end_turn();
        return true;
      }
      slot = {};  // It gets its next file on its next turn.
      --busy_slots_;
    }
    end_turn();
  }
  return false;
}

void FileOrder::end_turn() {
  taken_in_turn_ = 0;
  if (++turn_ == slots_.size()) turn_ = 0;
}

void FileOrder::save(State& state) const {
  std::vector<uint8_t> busy;
  std::vector<RecordRef> next;
  for (const Slot& slot : slots_) {
    busy.push_back(slot.next ? 1 : 0);
    next.push_back({slot.next.value_or(RecordPlace{})});
  }
  state.put("data/files/order", files_);
  state.put_scalar<uint64_t>("data/files/started", files_started_);
  state.put_scalar<uint64_t>("data/files/turn", turn_);
  state.put_scalar("data/files/taken_in_turn", taken_in_turn_);
  state.put("data/files/slots/busy", std::move(busy));
  save_places(state, "data/files/slots", next);
  if (options_.shuffle) options_.shuffle->save(state, "rng/data/shuffle_files");
}

void FileOrder::restore(const State& state) {
  std::vector<uint8_t> busy(slots_.size());
  state.read_into<int64_t>("data/files/order", files_, {std::ssize(files_)});
  state.read_into<uint8_t>("data/files/slots/busy", busy, {std::ssize(busy)});
  files_started_ = state.scalar<uint64_t>("data/files/started");
  turn_ = state.scalar<uint64_t>("data/files/turn");
  taken_in_turn_ = state.count("data/files/taken_in_turn");
  const std::vector<RecordRef> next = restore_places(state, "data/files/slots", dataset_);
  const auto unknown = [&](int64_t file) { return file < 0 || file >= std::ssize(files_); };
  if (next.size() != slots_.size() || turn_ >= slots_.size() || files_started_ > files_.size() ||
      std::ranges::any_of(files_, unknown)) {
    throw Error("the snapshot's position under data/files does not fit this dataset");
  }
  busy_slots_ = 0;
  for (size_t i = 0; i < slots_.size(); ++i) {
    slots_[i] = {};
    if (busy[i] == 0) continue;
    slots_[i].next = next[i].place;
    ++busy_slots_;
  }
  if (options_.shuffle) options_.shuffle->restore(state, "rng/data/shuffle_files");
}

uint64_t FileOrder::hash_streams() const {
  return options_.shuffle ? options_.shuffle->mixed_into(0) : 0;
}

}  // namespace trainback
