#include "debug/replay.h"
#include "debug/runners/runner.h"
#include "tools/commands/command.h"
#include "tools/commands/processes.h"

namespace trainback {
namespace {

class ReplayCommand : public Command {
 public:
  Help help() const override {
    return {
        "replay", "Run recorded steps again and check them; by default, go to the failure",
        "  trainback replay runs/a                      the failure, at once\n"
        "  trainback replay failure.tbk                 the same from a bundle\n"
        "  trainback replay runs/a --from 0             every step, checked against the journal\n"
        "  trainback replay runs/a --from 900 --to 950 --watch 'gradient/*.weight'\n"
        "  trainback replay runs/a --break 'loss > 5'\n"
        "  trainback replay runs/a --set optimizer.lr=1e-4     try a fix\n"
        "  trainback replay runs/b -- python train.py   a run that your own script recorded\n"
        "  trainback replay runs/b --from 900 --print 'logits.abs().max()' -- python train.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", options_.path, "The run or the bundle, which is never changed");
    arguments.count("--from", "T", options_.from,
                    "Start at state T (default: the nearest snapshot)");
    arguments.count("--to", "T", options_.to, "Stop at state T (default: the failure, or the end)");
    arguments.repeated("--set", "KEY=VALUE", options_.runner.changes,
                       "Try a changed setting; nothing is verified");
    arguments.repeated("--watch", "PATTERN", options_.probes.watch,
                       "Show these tensors, activations or gradients at each step");
    arguments.repeated("--break", "CONDITION", options_.probes.break_when,
                       "Stop at the first step in which this holds");
    arguments.repeated("--print", "EXPRESSION", options_.probes.print,
                       "Evaluate this in a Python script's loop after each step, and print it");
    arguments.flag("--gdb", options_.runner.gdb,
                   "Run under gdb, which stops before the failing step");
    arguments.flag("--pdb", options_.runner.pdb, "Open Python's debugger on the frame that fails");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    if (is_follower()) return {};  // Under mpirun, one process replays.
    if (options_.path == debug::kServedPath && debug::serve_engine_replay(options_.runner))
      return {};
    const debug::ReplayResult replayed = debug::replay(options_);
    Result result = replay_result(replayed.outcome);
    if (!replayed.run_to_bundle) return result;
    const std::vector<std::string>& program = options_.runner.program.words;
    result.text += how_to_explain(replayed.outcome, *replayed.run_to_bundle, program) +
                   how_to_bundle(*replayed.run_to_bundle, program);
    return result;
  }

 private:
  debug::ReplayOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_replay_command() { return std::make_unique<ReplayCommand>(); }

}  // namespace trainback
