// The stages that decide which record comes when. They move references, so they are cheap, run on
// one thread, and are the whole of the data cursor.
#pragma once

#include <span>

#include "engine/data/dataset.h"
#include "snapshot/state/state.h"

namespace trainback {

class RecordOrder {
 public:
  virtual ~RecordOrder() = default;

  // Call at the start, and whenever next() has returned false.
  virtual void start_epoch() = 0;

  // Replaces `record`, whose memory it may reuse. Returns false at the end of the epoch.
  virtual bool next(RecordRef& record) = 0;

  // These cover the stages before this one too.
  virtual void save(State& state) const = 0;
  virtual void restore(const State& state) = 0;
  virtual uint64_t hash_streams() const = 0;
  virtual void list_held(std::vector<RecordRef*>& records) = 0;  // Those that wait in buffers.
};

using Order = std::unique_ptr<RecordOrder>;

// A stage with one input, and no state unless it says so.
class ChainedOrder : public RecordOrder {
 public:
  explicit ChainedOrder(Order input) : input_(std::move(input)) {}

  void start_epoch() override { input_->start_epoch(); }
  void save(State& state) const override { input_->save(state); }
  void restore(const State& state) override { input_->restore(state); }
  uint64_t hash_streams() const override { return input_->hash_streams(); }
  void list_held(std::vector<RecordRef*>& records) override { input_->list_held(records); }

 protected:
  Order input_;
};

// A list of records as the entries PATH/file, PATH/index and PATH/offset. If some are kept by
// value, PATH/size has the length of each, or 0, and PATH/bytes their bytes.
void save_places(State& state, const std::string& path, std::span<const RecordRef> records);
std::vector<RecordRef> restore_places(const State& state, const std::string& path,
                                      const Dataset& dataset);

}  // namespace trainback
