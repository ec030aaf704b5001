// The user's own program, named after `--`, and run with an assignment.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/selftest/temporary_folder.h"
#include "replay/assignment.h"

namespace trainback {

struct Program {
  std::vector<std::string> words;
  bool may_use_stdout = true;  // Else its output goes to standard error.
  // It is started exactly as it is: what it writes is real, and its trackers stay on.
  bool trains = false;
  bool allows_writes = false;  // What it writes is real, but its trackers are switched off.
  bool is_debugger = false;    // The first word is gdb.
};

class ProgramRunner {
 public:
  struct Result {
    std::optional<Answer> answer;
    int signal = 0;      // That ended the program.
    std::string ending;  // "exited with code 1"
  };

  explicit ProgramRunner(Program program);

  const Exchange& exchange() const { return exchange_; }

  // Waits for the program to end, and passes SIGTERM and SIGINT on to it. `variables` are set for
  // it unless they are set already. Each start has a new private view of the files, of which only
  // the exchange folder is real. Throws if no such view can be had, or it answers with an error.
  Result run(const Assignment& assignment,
             const std::map<std::string, std::string>& variables = {});

  // For a result without an answer. A program that was stopped on request is no error.
  Outcome interrupted_or_throw(const Result& result) const;

 private:
  Program program_;
  TemporaryFolder folder_{"trainback"};
  Exchange exchange_;
};

}  // namespace trainback
