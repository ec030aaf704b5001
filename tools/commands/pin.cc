#include "debug/open.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

class PinCommand : public Command {
 public:
  Help help() const override {
    return {"pin", "Protect a snapshot from deletion, even while the run is being recorded",
            "  trainback pin runs/a --step 1200\n"
            "  trainback pin runs/a --step 1200 --remove"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("DIR", "", folder_, "The run");
    arguments.count("--step", "T", step_, "State T (default: the last snapshot's)");
    arguments.flag("--remove", remove_, "Unpin the snapshot");
  }

  Result run() override {
    const RunFolder folder = debug::open_run(folder_);
    const int64_t step = step_.value_or(debug::last_saved_step(folder));
    set_pinned(folder, step, !remove_);
    return {0,
            {{"status", "ok"}, {"step", step}, {"pinned", !remove_}},
            fmt::format("State {} is {}pinned\n", step, remove_ ? "no longer " : "")};
  }

 private:
  std::string folder_;
  std::optional<int64_t> step_;
  bool remove_ = false;
};

}  // namespace

std::unique_ptr<Command> make_pin_command() { return std::make_unique<PinCommand>(); }

}  // namespace trainback
