// Who runs a recording's steps for a command: the engine, or the program named after `--`.
#pragma once

#include "tools/engine_run.h"

namespace trainback {

inline constexpr const char* kServedPath = "<assignment>";

struct Stepper {
  EngineFlags flags;
  Program program;
  std::vector<std::string> changes;  // From --set.
  bool gdb = false;
  bool pdb = false;
  bool any_folder = false;  // As in Assignment.

  void declare(Arguments& arguments);  // The first two.

  // It starts nothing until it is called, and throws then if the options do not fit the recording.
  // The engine runs in a child process for a step that crashed.
  Rerunner rerunner(const Recording& run) const;

  // For someone else to type, with a placeholder for a program that was not named.
  std::vector<std::string> program_to_show(const Recording& run) const;
  std::string how_to_replay(const Recording& run, const Path& path) const;

  // Does the work of such a child, which is started as `trainback replay` with kServedPath.
  void serve(const Exchange& exchange) const;
};

}  // namespace trainback
