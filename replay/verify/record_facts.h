// The facts that say how a run was started: by `trainback record`, or by a launcher.
#pragma once

#include <string>

#include "snapshot/run/run_info.h"

namespace trainback {

// Its value is the entropy from which an unseeded script draws its seeds.
inline constexpr const char* kRecordFact = "record";
inline constexpr size_t kEntropyDigits = 32;

// Only if a launcher has started the run's processes, and not the script itself.
inline constexpr const char* kLocalProcessesFact = "processes on a machine";

inline bool made_by_record(const Environment& environment) {
  return environment.facts.contains(kRecordFact);
}

// The PYTHONHASHSEED of a run whose user has set none. 0 would switch the randomization off.
inline std::string hash_seed_from(const std::string& entropy) {
  return std::to_string(hash64(bytes_of(entropy)) % UINT32_MAX + 1);
}

inline std::string check_command(const Environment& environment) {
  return made_by_record(environment) ? "trainback check --record" : "trainback check";
}

// The likely cause if a program's steps do not repeat although nothing is known to have changed.
inline std::string hidden_state_hint(const Environment& environment) {
  if (!made_by_record(environment)) {
    return "the program may keep state that is not tracked, which `trainback check` looks for";
  }
  return "the script may depend on what a snapshot cannot hold, such as a clock, a file that it "
         "changes, a thread or a native library's state";
}

}  // namespace trainback
