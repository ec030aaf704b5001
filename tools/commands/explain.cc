#include "debug/replay.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

class ExplainCommand : public Command {
 public:
  Help help() const override {
    return {"explain", "Trace a failure back to the operation, the step and the record behind it",
            "  trainback explain runs/a\n"
            "  trainback explain runs/b -- python train.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", options_.path, "The run or the bundle, which is never changed");
    declare_runner(arguments, options_.runner);
  }

  Result run() override { return replay_result(debug::explain(options_).outcome); }

 private:
  debug::ExplainOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_explain_command() { return std::make_unique<ExplainCommand>(); }

}  // namespace trainback
