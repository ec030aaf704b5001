#include "engine/data/order/file_order.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace trainback {
namespace {

// The order of more files than this, as in a folder of images, is drawn again and not saved.
constexpr size_t kMaxSavedFiles = 1024;

}  // namespace

FileOrder::FileOrder(const Dataset& dataset, size_t part, const Options& options,
                     const ReadAhead& ahead, const std::string& prefix)
    : dataset_(dataset),
      first_file_(dataset.parts()[part].first),
      options_(options),
      ahead_(ahead),
      name_(prefix + "/files"),
      stream_name_("rng/" + prefix + "/shuffle_files"),
      files_(dataset.parts()[part].count),
      slots_(std::min<size_t>(options.cycle, files_.size())) {
  std::iota(files_.begin(), files_.end(), 0);
}

void FileOrder::start_epoch() {
  if (options_.shuffle) {
    epoch_counter_ = options_.shuffle->counter();
    files_ = options_.shuffle->permutation(std::ssize(files_));
  }
  for (Slot& slot : slots_) slot = {};
  files_started_ = busy_slots_ = turn_ = 0;
  taken_in_turn_ = 0;
}

bool FileOrder::next(RecordRef& record) {
  while (busy_slots_ > 0 || files_started_ < files_.size()) {
    Slot& slot = slots_[turn_];
    if (!slot.next && files_started_ < files_.size()) {
      slot.next = RecordPlace{first_file_ + static_cast<uint32_t>(files_[files_started_++])};
      ++busy_slots_;
    }
    if (slot.next) {
      if (!slot.reader) slot.reader = dataset_.open(*slot.next, ahead_);
      if (slot.reader->read(*slot.next, record)) {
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
  if (files_.size() <= kMaxSavedFiles) {
    state.put(name_ + "/order", files_);
  } else {
    state.put_scalar(name_ + "/order_counter", epoch_counter_);
  }
  state.put_scalar<uint64_t>(name_ + "/started", files_started_);
  state.put_scalar<uint64_t>(name_ + "/turn", turn_);
  state.put_scalar(name_ + "/taken_in_turn", taken_in_turn_);
  state.put(name_ + "/slots/busy", std::move(busy));
  save_places(state, name_ + "/slots", next);
  if (options_.shuffle) options_.shuffle->save(state, stream_name_);
}

void FileOrder::restore(const State& state) {
  std::vector<uint8_t> busy(slots_.size());
  restore_files(state);
  state.read_into<uint8_t>(name_ + "/slots/busy", busy, {std::ssize(busy)});
  files_started_ = state.scalar<uint64_t>(name_ + "/started");
  turn_ = state.scalar<uint64_t>(name_ + "/turn");
  taken_in_turn_ = state.count(name_ + "/taken_in_turn");
  const std::vector<RecordRef> next = restore_places(state, name_ + "/slots", dataset_);
  const auto unknown = [&](int64_t file) { return file < 0 || file >= std::ssize(files_); };
  if (next.size() != slots_.size() || turn_ >= slots_.size() || files_started_ > files_.size() ||
      std::ranges::any_of(files_, unknown)) {
    throw Error("the snapshot's position under {} does not fit this dataset", name_);
  }
  busy_slots_ = 0;
  for (size_t i = 0; i < slots_.size(); ++i) {
    slots_[i] = {};
    if (busy[i] == 0) continue;
    slots_[i].next = next[i].place;
    ++busy_slots_;
  }
}

void FileOrder::restore_files(const State& state) {
  if (options_.shuffle) options_.shuffle->restore(state, stream_name_);
  if (files_.size() <= kMaxSavedFiles) {
    state.read_into<int64_t>(name_ + "/order", files_, {std::ssize(files_)});
  } else if (std::optional<Stream> stream = options_.shuffle) {
    epoch_counter_ = state.scalar<uint64_t>(name_ + "/order_counter");
    stream->set_counter(epoch_counter_);
    files_ = stream->permutation(std::ssize(files_));
  }
}

uint64_t FileOrder::hash_streams() const {
  return options_.shuffle ? options_.shuffle->mixed_into(0) : 0;
}

}  // namespace trainback
