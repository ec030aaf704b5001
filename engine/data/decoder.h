// Turns references into a batch: fetches, parses, runs the field stages, and blames what fails.
#pragma once

#include <span>

#include "engine/data/batch.h"
#include "engine/data/dataset.h"
#include "engine/data/field_cache.h"
#include "engine/data/stage.h"
#include "engine/kernels/compute.h"
#include "engine/parallel/shard_split.h"

namespace trainback {

struct DecoderPlan {
  std::vector<Stage> stages;
  std::string batch_where;
  std::optional<size_t> cached_stages;  // How many come before `cache`,
  size_t packed_stages = 0;             // and before `pack`, whose rows have been through them.
};

class Decoder {
 public:
  Decoder(const Dataset& dataset, DecoderPlan plan, uint64_t seed, Compute& compute);

  // Goes after the others.
  void add_stage(Stage stage);

  // What most of these records have in these fields, so that one odd record among them is not
  // taken for the rule. Throws Error if none gets through the stages.
  std::vector<FieldSpec> probe(std::span<RecordRef> records, std::span<const std::string> fields);

  // Fills the batch, whose columns must be set up. `position` counts the records before these.
  // If they are not the whole of their batch, `rows` has the place of each in it.
  void decode(std::span<RecordRef> records, uint64_t position, Batch& batch,
              std::span<const int64_t> rows = {});

  // With a split, decode() fills only this process's rows, and learns how the others' went.
  void share(const ShardSplit* split) { split_ = split; }

  // Of one row of the last decode(), if it has one.
  const Failure* failure_of(size_t row) const { return results_[row].failure.get(); }
  uint64_t hash_of(size_t row) const { return results_[row].hash; }

  // The record itself, or those that `pack` made it of.
  std::vector<RecordPlace> places_of(const RecordRef& ref) const;

  // One field after the first `stages`, none of which may change it at random. Throws BadRecord.
  const Field& inspect(RecordRef& ref, const std::string& field, size_t stages);

  // A copy of a field after as many stages as it gets through, up to the first random one. Nothing
  // if it has not become numbers by then.
  std::optional<Entry> as_far_as_possible(RecordRef& ref, const std::string& field);

  void save(State& state) const;
  void restore(const State& state);
  uint64_t mix_streams_into(uint64_t hash) const;

 private:
  struct alignas(64) Workspace {
    Record record;
  };
  struct Result {
    uint64_t hash = 0;
    int64_t padding = 0;
    std::unique_ptr<Failure> failure;
  };

  // Returns how many stages the record has been through.
  size_t parse(const RecordRef& ref, size_t part, Record& record) const;
  void apply(size_t stage, size_t part, uint64_t position, Record& record) const;

  void gather_results(const ShardSplit& split);

  // Calls take(record) with what the stages made. That may throw BadRecord too.
  template <class Take>
  Result run_stages(RecordRef& ref, uint64_t position, int thread, const Take& take);

  const Dataset& dataset_;
  DecoderPlan plan_;
  uint64_t seed_;
  Compute& compute_;
  std::vector<Stream> streams_;  // One for each stage.
  const ShardSplit* split_ = nullptr;
  FieldCache cache_;
  std::vector<Workspace> workspaces_;
  std::vector<Result> results_;
  std::vector<uint64_t> identities_;
};

}  // namespace trainback
