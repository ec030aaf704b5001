// A command's result, once for programs and once for people.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/files.h"
#include "base/text.h"
#include "replay/verify/outcome.h"

namespace trainback {

namespace debug {
struct TrainResult;
}

using Json = nlohmann::ordered_json;

inline constexpr int kWrongCall = 2;

struct Result {
  int exit_code = 0;
  Json json;
  std::string text;  // Safe to print.
};

Json error_json(const std::string& message);
Json to_json(const RecordOrigin& record);
Json to_json(const std::vector<RecordOrigin>& records);
Json to_json(const Failure& failure);
Json to_json(const Outcome& outcome);

std::string describe(const Failure& failure);
std::string describe(const Metrics& metrics);
std::string describe_state(const Outcome& outcome);  // Its digest and its metrics.
std::string size_in_words(uint64_t bytes);
std::string labelled(std::string_view label, std::string_view text);  // An indented line.

// Of `train` or `resume`, with the command to use next.
Result training_result(const debug::TrainResult& trained, const Path& run,
                       const std::vector<std::string>& program = {});
Result replay_result(const Outcome& outcome);

// Empty unless the failure names a whole batch.
std::string how_to_explain(const Outcome& outcome, const Path& run,
                           const std::vector<std::string>& program);
std::string how_to_bundle(const Path& run, const std::vector<std::string>& program = {});

}  // namespace trainback
