#include "engine/model/safetensors.h"
#include "engine/train/export.h"
#include "tools/engine_run.h"
#include "tools/opening.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

class ExportCommand : public Command {
 public:
  Help help() const override {
    return {"export", "Write any state's weights as safetensors, with PyTorch's names and shapes",
            "  trainback export runs/a -o final.safetensors\n"
            "  trainback export runs/a --step 1230 --optimizer --batch -o step1230.safetensors"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", folder_, "The run");
    arguments.required("-o,--out", "FILE", out_, "The file to write");
    arguments.count("--step", "T", step_, "State T (default: the last snapshot's)");
    arguments.flag("--optimizer", options_.optimizer, "Add the optimizer's slots, as NAME.SLOT");
    arguments.flag("--batch", options_.batch, "Add step T's batch, as batch.FIELD");
    arguments.flag("--gradients", options_.gradients,
                   "Add step T's output, and its gradients as NAME.grad");
    arguments.flag("--average", options_.average,
                   "Write the average of the weights in their place");
    flags_.declare(arguments);
  }

  Result run() override {
    const RunFolder folder = open_run(folder_);
    const int64_t step = step_.value_or(last_saved_step(folder));
    EngineRun run(folder, flags_);
    if (options_.batch || options_.gradients) run.require_recorded_batch(step);
    const Outcome reached = run.go_to(step);
    const State tensors =
        export_tensors(run.trainer(), run.run_file(), run.data_folder(), options_);
    write_safetensors(out_, tensors, {{"format", "pt"}, {"step", std::to_string(step)}});
    return {0, to_json(Outcome{.step = step, .digest = reached.digest, .metrics = reached.metrics}),
            fmt::format("Wrote {} tensors of state {} to {}\n", tensors.entries().size(), step,
                        printable(out_))};
  }

 private:
  std::string folder_;
  std::string out_;
  std::optional<int64_t> step_;
  ExportOptions options_;
  EngineFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace trainback
