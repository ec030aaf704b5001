#include "tools/stepper.h"

#include <algorithm>

#include "tools/program_run.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

Program under_gdb(Program program) {
  program.words.insert(program.words.begin(), {"gdb", "-quiet", "-ex", "run", "--args"});
  program.is_debugger = true;
  return program;
}

Rerun rerun_users_program(const Stepper& stepper, const Recording& run,
                          const ReplayOptions& options) {
  if (stepper.program.words.empty()) {
    throw Error(
        "{} was recorded by a program ({}), and only that program can run its steps: name it after "
        "--, as in `{}`",
        shell_word(run.path().string()), run.info().client,
        command_line("replay", run.path(), "", {"python", "train.py"}));
  }
  if (!stepper.changes.empty() || !stepper.flags.words().empty()) {
    throw Error(
        "--set, --threads, --isa, --device and --data are the engine's; give your program its own "
        "options after --");
  }
  Program program = stepper.program;
  // A bundle that is only in memory has no path, and nothing is ever recorded to this one.
  std::ranges::replace(program.words, "{}", run.path().empty() ? "bundle" : run.path().string());
  Rerun rerun = rerun_in_program(run, stepper.gdb ? under_gdb(program) : program, options,
                                 {.debug = stepper.pdb, .any_folder = stepper.any_folder});
  if (auto& divergence = rerun.outcome.divergence; divergence && divergence->records.empty()) {
    divergence->message +=
        ". If the program is unchanged, it may keep state that is not tracked: `trainback check` "
        "looks for it";
  }
  return rerun;
}

Rerun rerun_in_child(const Stepper& stepper, const Recording& run, const ReplayOptions& options) {
  Program self{{std::filesystem::read_symlink("/proc/self/exe").string(), "replay", kServedPath},
               stepper.program.may_use_stdout && stepper.gdb};
  self.allows_writes = true;  // The engine writes only to the exchange folder.
  for (const std::string& word : stepper.flags.words()) self.words.push_back(word);
  for (const std::string& change : stepper.changes) self.words.push_back("--set=" + change);
  return rerun_in_program(run, stepper.gdb ? under_gdb(self) : self, options);
}

}  // namespace

void Stepper::declare(Arguments& arguments) {
  flags.declare(arguments);
  arguments.program(program);
}

Rerunner Stepper::rerunner(const Recording& run) const {
  const auto engine = std::make_shared<std::optional<EngineRun>>();
  return [*this, run, engine](const ReplayOptions& options) {
    if (!engine_recorded(run)) return rerun_users_program(*this, run, options);
    if (!program.words.empty()) {
      throw Error("{} was trained from a run file, and needs no command after --",
                  shell_word(run.path().string()));
    }
    if (pdb) throw Error("--pdb is for a run that a Python script recorded");
    if (gdb || (run.crashed() && options.to.value_or(kEndless) > run.end())) {
      return rerun_in_child(*this, run, options);
    }
    if (!*engine) engine->emplace(run, flags, changes);
    Rerun rerun;
    rerun.outcome = (*engine)->replay(keeping_in(rerun, options));
    return rerun;
  };
}

std::vector<std::string> Stepper::program_to_show(const Recording& run) const {
  if (engine_recorded(run) || !program.words.empty()) return program.words;
  return {"COMMAND"};
}

std::string Stepper::how_to_replay(const Recording& run, const Path& path) const {
  const bool needs_data = engine_recorded(run) && run.bundle() != nullptr && !run.has_batches();
  return command_line("replay", path, needs_data ? "--data DIR" : "", program_to_show(run));
}

void Stepper::serve(const Exchange& exchange) const {
  Exchange::claim();
  try {
    ReplayOptions options = exchange.start_replay();
    options.before_crash = [&](const Outcome& outcome) {
      exchange.give({.outcome = outcome, .if_crashed = true});
    };
    EngineRun engine(Recording::open(exchange.assignment().run), flags, changes);
    exchange.give({.outcome = engine.replay(options)});
  } catch (const Error& error) {
    exchange.give({.error = error.what()});
  }
}

}  // namespace trainback
