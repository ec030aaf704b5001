#include "debug/bisect.h"
#include "tools/commands/command.h"
#include "tools/text/comparison.h"

namespace trainback {
namespace {

class DiffCommand : public Command {
 public:
  Help help() const override {
    return {"diff", "Show which entries of two states differ, and by how much",
            "  trainback diff runs/a runs/b                 at the first state that differs\n"
            "  trainback diff runs/a runs/b --step 1234\n"
            "  trainback diff failure.tbk runs/a/snapshots/000000000500.tbs"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("A", "", options_.a, "A run, a bundle, or a snapshot file");
    arguments.required("B", "", options_.b, "Another");
    arguments.count("--step", "T", options_.step,
                    "Compare state T (default: the first that differs)");
    declare_runner(arguments, options_.runner);
  }

  Result run() override {
    const debug::DiffResult found = debug::diff(options_);
    if (const auto* states = std::get_if<debug::StateDiff>(&found)) return diff_result(*states);
    return bisect_result(std::get<debug::BisectResult>(found), SIZE_MAX);
  }

 private:
  debug::DiffOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_diff_command() { return std::make_unique<DiffCommand>(); }

}  // namespace trainback
