// What a run records about itself: its client, its data, and the processes that recorded it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/edition.h"
#include "base/hash.h"

namespace trainback {

struct DataFile {
  std::string name;
  uint64_t bytes = 0;
  uint64_t hashed_bytes = 0;  // Below `bytes`, the hash covers evenly spaced blocks only.
  Hash128 hash;
  int64_t modified = 0;  // In nanoseconds since 1970. Only noted if the hash leaves blocks out.

  bool operator==(const DataFile&) const = default;
};

using Facts = std::map<std::string, std::string>;

// Where and how a process ran.
struct Environment {
  // Versions, the machine and variables. They are shown and compared, and nothing branches on them.
  Facts facts;

  // The last part of the folder as the program named it. It tells a program's runs apart after a
  // move.
  std::optional<std::string> folder;
  std::optional<std::string> command;  // With its values masked.
  std::optional<std::string> git_commit;
  std::optional<std::string> hash_seed;  // Python's: a number, or "random".
  std::optional<std::string>
      run_file_hash;                 // For a program that trains a run file with the engine.
  std::optional<int64_t> processes;  // Not set for a single process.

  bool operator==(const Environment&) const = default;
};

// Where a fork came from.
struct ForkOrigin {
  std::string parent;  // The parent's path.
  int64_t step = 0;
  std::string digest;                // Of the parent's state at `step`, in hexadecimal.
  std::vector<std::string> changes;  // As --set took them, for people to read.
  // What this fork and the forks before it skip, in the forms that Skips parses.
  std::vector<std::string> skip_records;
  std::vector<std::string> skip_steps;

  bool operator==(const ForkOrigin&) const = default;
};

// A process that recorded the run, from `step` on. A launch equal to the previous one is not
// stored.
struct Launch {
  int64_t step = 0;
  Environment environment;
  // Hashes of the command's words, since the stored command is masked.
  std::vector<uint64_t> argument_hashes;
  Facts settings;  // Of the program's objects as it built them, such as a learning rate.
  Facts packages;  // The installed versions.
  Facts sources;   // The hash of each of the program's source files, and of its uncommitted diff.
  // How this launch differs from the recorded history. If there are any, no replay is verified
  // across `step`.
  std::vector<std::string> changes;

  bool operator==(const Launch&) const = default;
};

struct RunInfo {
  std::string client;       // What recorded the run.
  Environment environment;  // Of the first launch.
  std::optional<ForkOrigin> fork;
  std::string data_folder;
  std::vector<DataFile> data_files;
  std::string run_file;                // What run.toml must hold. RunWriter::create() sets it.
  std::vector<Launch> launches;        // By ascending step. The first release recorded none.
  Facts source_texts;                  // By their hashes in the launches.
  Edition edition = Edition::kLatest;  // Of the trainback that began the run.
};

// Files, `inspect` and Python hold an environment and a fork's origin as one flat list of facts.
// These functions convert, and they alone know the names that docs/format.md gives the typed
// fields.
Facts to_facts(const Environment& environment, const std::optional<ForkOrigin>& fork = {});
// Both throw Damage for a count or a step that is not a number.
Environment environment_from(Facts facts);
std::optional<ForkOrigin> fork_from(const Facts& facts);

}  // namespace trainback
