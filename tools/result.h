// A command's result, once for programs and once for people.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "replay/outcome.h"
#include "snapshot/files.h"

namespace trainback {

using Json = nlohmann::ordered_json;

inline constexpr int kWrongCall = 2;

struct Result {
  int exit_code = 0;
  Json json;
  std::string text;  // Safe to print.
};

Json error_json(const std::string& message);
Json to_json(const std::vector<RecordOrigin>& records);
Json to_json(const Failure& failure);
Json to_json(const Outcome& outcome);

std::string describe(const Failure& failure);
std::string describe(const Metrics& metrics);

// Of `train` or `resume`, with the command to use next.
Result recording_result(const Outcome& outcome, const Path& run);
Result replay_result(const Outcome& outcome);

}  // namespace trainback
