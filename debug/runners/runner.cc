#include "debug/runners/runner.h"

#include "base/text.h"
#include "replay/privacy/masking.h"

namespace trainback::debug {

std::unique_ptr<Runner> make_runner(const RunInfo& info, const RunnerOptions& options) {
  return engine_recorded(info) ? make_engine_runner(options) : make_program_runner(options);
}

std::vector<std::string> program_to_show(const RunInfo& info,
                                         const std::vector<std::string>& words) {
  if (engine_recorded(info) || !words.empty()) return words;
  return {"COMMAND"};
}

std::string replay_command_to_share(const Recording& run, const Path& path,
                                    const ProgramCommand& program) {
  const bool needs_data =
      engine_recorded(run.info()) && run.bundle() != nullptr && !run.has_batches();
  return command_line("replay", path, needs_data ? "--data DIR" : "",
                      program_to_show(run.info(), masked_words(program.words)));
}

}  // namespace trainback::debug
