#include "tools/commands/command.h"

#include "engine/cuda/cuda.h"
#include "tools/text/terminal.h"

namespace trainback {

void Arguments::program(debug::ProgramCommand& target) {
  words_after_dashes(target);
  flag("--allow-writes", target.allows_writes,
       "Let COMMAND change real files, and not a private copy");
}

debug::RunnerOptions terminal_runner() {
  debug::RunnerOptions options{.engine = {.open_cuda = open_cuda},
                               .handle_signals = true,
                               .notify = note,
                               .progress = show_progress};
  std::error_code no_proc;
  const Path self = std::filesystem::read_symlink("/proc/self/exe", no_proc);
  if (!no_proc) options.trainback = self;
  return options;
}

void declare_compute(Arguments& arguments, debug::EngineOptions& target) {
  arguments.count("--threads", "N", target.threads, "Threads to compute on (default: all cores)");
  arguments.option("--isa", "scalar|avx2|avx512|neon", target.isa,
                   "The instruction set (default: the fastest)");
  arguments.option("--device", "cpu|cuda", target.device, "What to compute on (default: cpu)");
}

void declare_engine(Arguments& arguments, debug::EngineOptions& target, const char* data_help) {
  declare_compute(arguments, target);
  arguments.option("--data", "DIR", target.data, data_help);
}

void declare_runner(Arguments& arguments, debug::RunnerOptions& target) {
  declare_engine(arguments, target.engine);
  arguments.program(target.program);
}

}  // namespace trainback
