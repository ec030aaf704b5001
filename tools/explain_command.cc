#include "replay/cause.h"
#include "tools/opening.h"
#include "tools/stepper.h"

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
    arguments.required("PATH", "", path_, "The run or the bundle, which is never changed");
    stepper_.declare(arguments);
  }

  Result run() override {
    const Recording run = open_recording(path_);
    const Rerunner rerun = stepper_.rerunner(run);
    if (run.failure()) return replay_result(trace_cause(run, rerun).outcome);
    if (run.crashed()) return replay_result(rerun({}).outcome);
    throw Error("{} has no failure to explain. For a spike in its loss, try: {}", path_,
                command_line("replay", path_, "--break 'loss > 5'", stepper_.program.words));
  }

 private:
  std::string path_;
  Stepper stepper_;
};

}  // namespace

std::unique_ptr<Command> make_explain_command() { return std::make_unique<ExplainCommand>(); }

}  // namespace trainback
