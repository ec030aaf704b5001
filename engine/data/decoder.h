// Turns references into a batch: fetches, parses, runs the field stages, and blames what fails.
#pragma once

#include <span>

#include "engine/data/batch.h"
#include "engine/data/dataset.h"
#include "engine/data/stage.h"
#include "engine/kernels/compute.h"

namespace trainback {

class Decoder {
 public:
  Decoder(const Dataset& dataset, std::vector<Stage> stages, std::string batch_where, uint64_t seed,
          Compute& compute);

  // Goes after the others.
  void add_stage(Stage stage);

  // What most of the first records have in these fields, so that one odd record among them is not
  // taken for the rule. Throws Error if none gets through the stages.
  std::vector<FieldSpec> probe(std::span<const std::string> fields);

  // Fills the batch, whose columns must be set up. `position` counts the records before these.
  void decode(std::span<RecordRef> records, uint64_t position, Batch& batch);

  void save(State& state) const;
  void restore(const State& state);
  uint64_t mix_streams_into(uint64_t hash) const;

 private:
  struct alignas(64) Workspace {
    Record record;
  };
  struct Result {
    uint64_t hash = 0;
    std::unique_ptr<Failure> failure;
  };

  // Calls take(record) with what the stages made. That may throw BadRecord too.
  template <class Take>
  std::unique_ptr<Failure> run_stages(const RecordRef& ref, uint64_t position, int thread,
                                      const Take& take);

  const Dataset& dataset_;
  std::string source_where_;
  std::string batch_where_;
  uint64_t seed_;
  Compute& compute_;
  std::vector<Stage> stages_;
  std::vector<Stream> streams_;  // One for each stage.
  std::vector<Workspace> workspaces_;
  std::vector<Result> results_;
  std::vector<uint64_t> identities_;
};

}  // namespace trainback
