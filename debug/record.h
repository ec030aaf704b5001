// Prepares the start of an unchanged Python script that is to be recorded, or to go on.
#pragma once

#include <map>

#include "base/error.h"
#include "base/files.h"
#include "replay/client/cadence.h"

namespace trainback::debug {

struct RecordCommandOptions {
  std::vector<std::string> command;
  std::optional<Path> out;  // By default, a new numbered folder.
  Cadence cadence;
  std::optional<std::string> loop;  // FILE:LINE.
  bool portable = false;            // A run that is portable stays so without this.
};

// The caller starts `words`, with these variables added to its own.
struct RecordCommand {
  std::vector<std::string> words;
  std::map<std::string, std::string> variables;
  std::optional<Path> reserved;  // The numbered folder, which is empty.
};

// Throws, with nothing changed, if the command or the folder cannot be used.
RecordCommand prepare_record(const RecordCommandOptions& options);

// Removes the reserved folder, after the command could not be started.
void cancel_record(const RecordCommand& command);

}  // namespace trainback::debug
