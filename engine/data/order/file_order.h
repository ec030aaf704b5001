// The first stage of every order: shuffle_files and interleave, with tf.data's meaning.
#pragma once

#include <optional>

#include "engine/data/order/record_order.h"
#include "engine/rng/stream.h"

namespace trainback {

class FileOrder : public RecordOrder {
 public:
  struct Options {
    std::optional<Stream> shuffle;  // Orders the files anew for each epoch.
    int64_t cycle = 1;              // Files that are open at once, and take turns.
    int64_t block = 1;              // Records in a turn.
  };

  // Over one part of the dataset. Its entries in the state are under `prefix`.
  FileOrder(const Dataset& dataset, size_t part, const Options& options, const ReadAhead& ahead,
            const std::string& prefix);

  void start_epoch() override;
  bool next(RecordRef& record) override;
  void save(State& state) const override;
  void restore(const State& state) override;
  uint64_t hash_streams() const override;
  void list_held(std::vector<RecordRef*>&) override {}

 private:
  struct Slot {
    std::optional<RecordPlace> next;     // Empty while it has no file.
    std::unique_ptr<FileReader> reader;  // Opened when it is needed.
  };

  void end_turn();
  void restore_files(const State& state);

  const Dataset& dataset_;
  uint32_t first_file_;
  Options options_;
  ReadAhead ahead_;
  std::string name_;
  std::string stream_name_;
  uint64_t epoch_counter_ = 0;  // The stream's, before it drew this epoch's order.
  std::vector<int64_t> files_;  // This epoch's order.
  size_t files_started_ = 0;
  std::vector<Slot> slots_;
  size_t busy_slots_ = 0;
  size_t turn_ = 0;
  int64_t taken_in_turn_ = 0;
};

}  // namespace trainback
