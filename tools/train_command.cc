#include "replay/dataset_record.h"
#include "replay/environment.h"
#include "replay/signals.h"
#include "tools/engine_run.h"
#include "tools/processes.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

class TrainCommand : public Command {
 public:
  Help help() const override {
    return {"train", "Train a run file, and record snapshots and a journal",
            "  trainback train mlp.toml --out runs/a\n"
            "  trainback train mlp.toml --out runs/b --until 1000 --set optimizer.lr=0.01"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("RUN_FILE", "", run_file_, "The run file");
    arguments.required("--out", "DIR", out_, "The folder to record in");
    arguments.count("--until", "T", until_, "Stop at state T, with a snapshot");
    arguments.repeated("--set", "KEY=VALUE", changes_, "Change a setting of the run file");
    flags_.declare(arguments);
  }

  Result run() override {
    join_team();
    if (RunFolder::holds_run(out_)) {
      throw Error("{} already holds a run. To go on with it: {}", out_,
                  command_line("resume", out_));
    }
    const RunFile run_file = RunFile::load(run_file_, changes_);
    const Path folder = flags_.data_folder(Path(run_file_).parent_path());
    Trainer trainer(run_file, folder, flags_.trainer_options());
    trainer.initialize(is_follower() ? Notify() : note);

    RunInfo info{.client = std::string(kEngineClient),
                 .environment = describe_environment(),
                 .data_folder = folder.string(),
                 .data_files = fingerprint_files(folder, trainer.file_names())};
    share_work(trainer, run_file, info.data_files);
    if (is_follower()) return follow_leader(trainer, out_);
    if (const Team* team = joined_team())
      info.environment["processes"] = std::to_string(team->size());
    info.environment["isa"] = name_of(trainer.compute().kernels().isa);
    info.environment["threads"] = std::to_string(trainer.compute().pool().threads());
    if (const Device* device = trainer.compute().device()) info.environment["gpu"] = device->name();
    // All that can be wrong with the call has been found by now, with nothing written.
    signal_requests();
    return record(RunWriter::create(out_, info, run_file.resolved()), trainer, until_);
  }

 private:
  std::string run_file_;
  std::string out_;
  std::optional<int64_t> until_;
  std::vector<std::string> changes_;
  EngineFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace trainback
