// Reads the `pipeline` list of a run file into its two halves: the order, and the field stages.
#pragma once

#include <memory>
#include <vector>

#include "engine/data/order/record_order.h"
#include "engine/data/stage.h"

namespace trainback {

enum class Purpose : uint8_t {
  kTraining,
  kValidation,  // Nothing is shuffled, random or dropped.
};

struct PipelinePlan {
  std::unique_ptr<RecordOrder> order;
  std::vector<Stage> stages;
  int64_t batch_size = 0;
  bool drop_remainder = false;
  std::string batch_where;
};

PipelinePlan plan_pipeline(const Settings& data, const Dataset& dataset, uint64_t seed,
                           Purpose purpose);

}  // namespace trainback
