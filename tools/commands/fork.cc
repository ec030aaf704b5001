#include "debug/fork.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

class ForkCommand : public Command {
 public:
  Help help() const override {
    return {"fork", "Start a new run from any state, with a change; `resume` then trains it",
            "  trainback fork runs/a --at 900 --out runs/b --set optimizer.lr=1e-4\n"
            "  trainback fork runs/a --at 293 --out runs/b --skip-record train-5.tfrecord:4321\n"
            "  trainback fork runs/a --at 900 --out runs/b --skip-steps 950..990"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", options_.parent, "The parent, which is never changed");
    arguments.required("--at", "T", options_.at, "The state to start from");
    arguments.required("--out", "DIR", options_.out, "The folder of the new run");
    arguments.repeated("--set", "KEY=VALUE", options_.changes, "Change a setting of the run file");
    arguments.repeated("--skip-record", "FILE:INDEX", options_.skip_records,
                       "Leave this record out of every batch");
    arguments.repeated("--skip-steps", "A..B", options_.skip_steps,
                       "Skip the batches of steps A to B, inclusive");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    const debug::ForkResult made = debug::fork(options_);
    Result result{0, to_json(made.start)};
    result.text = fmt::format("Forked at state {}\n", made.start.step) +
                  labelled("digest", made.start.digest->hex());
    result.text +=
        fmt::format("To train it: {}\n", command_line("resume", options_.out, "", made.program));
    if (!made.program.empty()) {
      result.text +=
          "Give the program new paths for its checkpoints and logs, so that the parent's stay "
          "where they are\n";
    }
    return result;
  }

 private:
  debug::ForkOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_fork_command() { return std::make_unique<ForkCommand>(); }

}  // namespace trainback
