#include "tools/comparison.h"
#include "tools/opening.h"

namespace trainback {
namespace {

constexpr size_t kEntriesListed = 8;

class BisectCommand : public Command {
 public:
  Help help() const override {
    return {"bisect", "Find the first state at which two runs part, and what moved first",
            "  trainback bisect runs/a runs/b\n"
            "  trainback bisect runs/a runs/b -- python train.py"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("A", "", a_, "A run or a bundle");
    arguments.required("B", "", b_, "Another");
    stepper_.declare(arguments);
  }

  Result run() override {
    return bisect_result(open_recording(a_), open_recording(b_), stepper_, kEntriesListed);
  }

 private:
  std::string a_;
  std::string b_;
  Stepper stepper_;
};

}  // namespace

std::unique_ptr<Command> make_bisect_command() { return std::make_unique<BisectCommand>(); }

}  // namespace trainback
