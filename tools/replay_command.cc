#include "tools/engine_run.h"
#include "tools/program_run.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

class ReplayCommand : public Command {
 public:
  Help help() const override {
    return {
        "replay", "Run recorded steps again and check them; by default, go to the failure",
        "  trainback replay runs/a                      the failure, at once\n"
        "  trainback replay runs/a --from 0             every step, checked against the journal\n"
        "  trainback replay runs/a --from 900 --to 950\n"
        "  trainback replay runs/a --from 900 --set optimizer.lr=1e-4     try a fix\n"
        "  trainback replay runs/b -- python train.py   a run that your own script recorded"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", folder_, "The run, which is never changed");
    arguments.count("--from", "T", from_, "Start at state T (default: the nearest snapshot)");
    arguments.count("--to", "T", to_, "Stop at state T (default: the failure, or the end)");
    arguments.repeated("--set", "KEY=VALUE", changes_,
                       "Try a changed setting; nothing is verified");
    arguments.flag("--pdb", pdb_, "Open Python's debugger on the frame that fails");
    flags_.declare(arguments);
    arguments.program(program_);
  }

  Result run() override {
    const RunFolder folder(folder_);
    if (needs_program(folder, program_)) {
      if (!changes_.empty() || flags_.threads || flags_.isa || flags_.device || flags_.data) {
        throw Error(
            "--set, --threads, --isa, --device and --data are the engine's; give your program its "
            "own options after --");
      }
      return replay_result(
          replay_in_program(folder, program_, {.from = from_, .to = to_, .debug = pdb_}));
    }
    if (pdb_) throw Error("--pdb is for a run that a Python script recorded");
    EngineRun run(folder, flags_, changes_);
    if (!changes_.empty())
      note("with --set this is another run, so replay cannot verify it against the journal");
    return replay_result(run.replay({.from = from_, .to = to_, .verify = changes_.empty()}));
  }

 private:
  std::string folder_;
  std::optional<int64_t> from_;
  std::optional<int64_t> to_;
  std::vector<std::string> changes_;
  bool pdb_ = false;
  EngineFlags flags_;
  Program program_;
};

}  // namespace

std::unique_ptr<Command> make_replay_command() { return std::make_unique<ReplayCommand>(); }

}  // namespace trainback
