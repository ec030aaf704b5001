// Batches from a run file's [data] table, epoch after epoch, with an exact cursor.
//
// The cursor always holds the references of the batch that comes next. Loading that batch moves
// nothing, so a bad record leaves the state as it was; and the end of an epoch is known as its last
// batch is consumed.
#pragma once

#include "engine/data/decoder.h"
#include "engine/data/plan.h"

namespace trainback {

class Pipeline {
 public:
  // `listing` is the table with the files: [data] itself, or [validation].
  Pipeline(const Settings& data, const Settings& listing, const Path& folder, uint64_t seed,
           Purpose purpose, Compute& compute);

  // Setting up: look at the fields, add stages, and then start, once.
  std::vector<FieldSpec> probe(std::span<const std::string> fields) {
    return decoder_.probe(fields);
  }
  void add_stage(Stage stage) { decoder_.add_stage(std::move(stage)); }
  void start(std::span<const FieldSpec> columns);

  // Decodes the next batch, which is valid until this is called again.
  const Batch& load();

  // Consumes that batch. Returns whether it was the last of its epoch.
  bool advance();

  // Starts a new epoch, wherever it was.
  void rewind();

  const Batch& last_loaded() const { return batch_; }
  const Dataset& dataset() const { return dataset_; }
  int64_t batch_size() const { return plan_.batch_size; }
  int64_t epoch() const { return epoch_; }  // Of the next batch, from 0.
  int64_t batch_in_epoch() const { return batch_in_epoch_; }
  int64_t count_batches_in_epoch() const;  // Reads every file.
  double estimate_batches_in_epoch() const;

  void save(State& state) const;
  void restore(const State& state);
  uint64_t hash_streams() const { return decoder_.mix_streams_into(plan_.order->hash_streams()); }

 private:
  bool gather();

  Dataset dataset_;
  PipelinePlan plan_;
  Decoder decoder_;
  Batch batch_;
  std::vector<RecordRef> next_;
  int64_t epoch_ = 0;
  int64_t batch_in_epoch_ = 0;
  uint64_t position_ = 0;  // Records consumed in all epochs.
  double mean_record_bytes_ = 1;
};

}  // namespace trainback
