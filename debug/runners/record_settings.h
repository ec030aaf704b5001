// What the Python side of `trainback record` is told, in one environment variable.
#pragma once

#include "replay/client/cadence.h"
#include "snapshot/run/recording.h"

namespace trainback::debug {

inline constexpr const char* kRecordVariable = "TRAINBACK_RECORD";

struct RecordSettings {
  Path folder;
  std::string entropy;
  Cadence cadence;
  std::optional<std::string> loop;   // FILE:LINE.
  std::optional<std::string> route;  // Which of the script's loops lead to its steps.

  std::string json() const;
};

std::string new_entropy();

// With the run's path, entropy and route. Nothing if `trainback record` did not make the run.
std::optional<RecordSettings> record_settings_of(const Recording& run);

// Nothing if the snapshot has no route that can be used. Throws if the file is damaged.
std::optional<std::string> route_in(const Path& snapshot);

}  // namespace trainback::debug
