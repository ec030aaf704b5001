// Reads the `pipeline` list of a run file into its two halves: the order, and the field stages.
#pragma once

#include <memory>
#include <vector>

#include "engine/data/decoder.h"
#include "engine/data/order/record_order.h"

namespace trainback {

enum class Purpose : uint8_t {
  kTraining,
  kValidation,  // Nothing is shuffled, random or repeated, and no batch is dropped.
  kSurvey,      // The same, and no record is taken, skipped or passed over as bad.
};

using MakeOrder = std::function<Order(Decoder& decoder, const ReadAhead& ahead)>;

struct PipelinePlan {
  MakeOrder make_order;
  DecoderPlan decoding;
  ReadAhead ahead;
  int64_t batch_size = 0;
  bool drop_remainder = false;
  std::vector<std::string> masked;  // The fields that get padding which is not to count.
  bool skips_bad_records = false;
  bool endless = false;     // An epoch never ends.
  bool by_content = false;  // It has a filter, or packs.
};

PipelinePlan plan_pipeline(const Settings& data, const Settings& listing, const Dataset& dataset,
                           uint64_t seed, Purpose purpose, std::span<const StageType> own_stages);

}  // namespace trainback
