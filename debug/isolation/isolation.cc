#include "debug/isolation/isolation.h"

#include <cstdlib>

#include "debug/isolation/overlay.h"
#include "debug/isolation/tracing.h"

namespace trainback::isolation {

int run_isolated(const Invocation& invocation, const Path& shared, bool is_debugger) {
  const char* variable = std::getenv(kIsolationVariable);
  const std::string only = variable != nullptr ? variable : "";
  if (!only.empty() && only != "overlay" && only != "ptrace") {
    throw Error("{} is \"{}\", and may be overlay or ptrace", kIsolationVariable, only);
  }
  const Path folder = std::filesystem::canonical(shared);
  const std::string ruled_out = fmt::format("{} rules it out", kIsolationVariable);
  std::string no_overlay = only == "ptrace" ? ruled_out : "";
  std::string no_ptrace = only == "overlay" ? ruled_out : is_debugger ? "gdb needs it itself" : "";

  try {
    if (no_overlay.empty()) return run_in_overlay(invocation, folder, Coverage::kComplete);
  } catch (const Unavailable&) {
    // If every attempt fails, the last one reports the cause.
  }
  try {
    if (no_ptrace.empty()) return run_traced(invocation, folder);
  } catch (const Unavailable& obstacle) {
    no_ptrace = obstacle.what();
  }
  try {
    if (no_overlay.empty()) return run_in_overlay(invocation, folder, Coverage::kPartial);
  } catch (const Unavailable& obstacle) {
    no_overlay = obstacle.what();
  }
  throw Error(
      "{} was not started, since its checkpoints and logs cannot be kept from your files here. "
      "There is no overlay ({}) and no ptrace ({}). Give --allow-writes to let it write, move and "
      "delete files as it does in training",
      invocation.words.front(), no_overlay, no_ptrace);
}

}  // namespace trainback::isolation
