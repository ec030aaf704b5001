#include "debug/bisect.h"
#include "tools/commands/command.h"
#include "tools/text/comparison.h"

namespace trainback {
namespace {

constexpr size_t kEntriesListed = 8;

class BisectCommand : public Command {
 public:
  Help help() const override {
    return {"bisect", "Find where two runs diverge, and what changed first",
            "  trainback bisect runs/a runs/b\n"
            "  trainback bisect runs/a runs/b -- python train.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("A", "", options_.a, "A run or a bundle");
    arguments.required("B", "", options_.b, "Another");
    declare_runner(arguments, options_.runner);
  }

  Result run() override { return bisect_result(debug::bisect(options_), kEntriesListed); }

 private:
  debug::BisectOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_bisect_command() { return std::make_unique<BisectCommand>(); }

}  // namespace trainback
