#include "debug/export.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

class ExportCommand : public Command {
 public:
  Help help() const override {
    return {"export", "Write any state's weights as safetensors, with PyTorch's names and shapes",
            "  trainback export runs/a -o final.safetensors\n"
            "  trainback export runs/a --step 1230 --optimizer --batch -o step1230.safetensors\n"
            "  trainback export runs/gan --model netG -o generator.safetensors"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", options_.run, "The run");
    arguments.required("-o,--out", "FILE", options_.out, "The file to write");
    arguments.count("--step", "T", options_.step, "State T (default: the last snapshot's)");
    arguments.option("--model", "NAME", options_.model,
                     "Export only this module of a Python script");
    arguments.flag("--tied-once", options_.tied_once,
                   "Write tied weights under one name, as safetensors' load_model wants them");
    arguments.flag("--optimizer", options_.selection.optimizer,
                   "Add the optimizer's slots, as NAME.SLOT");
    arguments.flag("--batch", options_.selection.batch, "Add step T's batch, as batch.FIELD");
    arguments.flag("--gradients", options_.selection.gradients,
                   "Add step T's output, and its gradients as NAME.grad");
    arguments.flag("--average", options_.selection.average,
                   "Write the moving average of the weights instead");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    const debug::ExportResult made = debug::export_state(options_);
    return {0, to_json(made.state),
            fmt::format("Wrote {} tensors of state {} to {}\n", made.tensors, made.state.step,
                        printable(options_.out.string()))};
  }

 private:
  debug::ExportOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace trainback
