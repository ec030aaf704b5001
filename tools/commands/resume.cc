#include "debug/train.h"
#include "tools/commands/command.h"
#include "tools/commands/processes.h"

namespace trainback {
namespace {

class ResumeCommand : public Command {
 public:
  Help help() const override {
    return {"resume", "Continue a run from its last snapshot, as if it had never stopped",
            "  trainback resume runs/a\n"
            "  trainback resume runs/a --until 2000 --data /mnt/fashion\n"
            "  trainback resume runs/fork -- python train.py --lr 0.001"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", options_.run, "The run");
    arguments.count("--until", "T", options_.until, "Stop at state T, with a snapshot");
    declare_engine(arguments, options_.runner.engine);
    arguments.words_after_dashes(options_.runner.program);
  }

  Result run() override {
    const std::vector<std::string>& program = options_.runner.program.words;
    if (program.empty()) options_.runner.engine.member = join_team();
    const debug::TrainResult trained = debug::resume(options_);
    if (program.empty() && is_follower()) return {};
    return training_result(trained, options_.run, program);
  }

 private:
  debug::ResumeOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_resume_command() { return std::make_unique<ResumeCommand>(); }

}  // namespace trainback
