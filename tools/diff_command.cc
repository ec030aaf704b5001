#include "tools/comparison.h"
#include "tools/opening.h"
#include "tools/terminal.h"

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
    arguments.required("A", "", a_, "A run, a bundle, or a snapshot file");
    arguments.required("B", "", b_, "Another");
    arguments.count("--step", "T", step_, "Compare state T (default: the first that differs)");
    stepper_.declare(arguments);
  }

  Result run() override {
    const SnapshotOrRecording a = open_any(a_);
    const SnapshotOrRecording b = open_any(b_);
    std::optional<int64_t> step = step_;
    for (const SnapshotOrRecording* one : {&a, &b}) {
      const auto* snapshot = std::get_if<Snapshot>(one);
      if (snapshot == nullptr) continue;
      if (step_ && step_ != snapshot->step) {
        throw Error("{} holds state {} only", one == &a ? a_ : b_, snapshot->step);
      }
      step = snapshot->step;
    }
    if (!step)
      return bisect_result(std::get<Recording>(a), std::get<Recording>(b), stepper_, SIZE_MAX);
    stepper_.any_folder = true;
    return diff_result(state_of(a, *step), state_of(b, *step));
  }

 private:
  Snapshot state_of(const SnapshotOrRecording& compared, int64_t step) const {
    const auto* run = std::get_if<Recording>(&compared);
    return run != nullptr ? state_at(*run, stepper_.rerunner(*run), step, note)
                          : std::get<Snapshot>(compared);
  }

  std::string a_;
  std::string b_;
  std::optional<int64_t> step_;
  Stepper stepper_;
};

}  // namespace

std::unique_ptr<Command> make_diff_command() { return std::make_unique<DiffCommand>(); }

}  // namespace trainback
