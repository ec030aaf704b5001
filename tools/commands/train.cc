#include "debug/train.h"
#include "tools/commands/command.h"
#include "tools/commands/processes.h"

namespace trainback {
namespace {

class TrainCommand : public Command {
 public:
  Help help() const override {
    return {"train", "Train the model of a TOML run file with the built-in engine, and record it",
            "  trainback train mlp.toml --out runs/a\n"
            "  trainback train mlp.toml --out runs/b --until 1000 --set optimizer.lr=0.01"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("RUN_FILE", "", options_.run_file, "The run file");
    arguments.required("--out", "DIR", options_.out, "The folder to record in");
    arguments.count("--until", "T", options_.until, "Stop at state T, with a snapshot");
    arguments.repeated("--set", "KEY=VALUE", options_.runner.changes,
                       "Change a setting of the run file");
    declare_engine(arguments, options_.runner.engine);
  }

  Result run() override {
    options_.runner.engine.member = join_team();
    const debug::TrainResult trained = debug::train(options_);
    if (is_follower()) return {};
    return training_result(trained, options_.out);
  }

 private:
  debug::TrainOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace trainback
