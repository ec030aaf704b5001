#include "debug/inspect.h"
#include "tools/commands/command.h"
#include "tools/text/terminal.h"

namespace trainback {
namespace {

Result result_of(const RunCheck& check, const std::string& path) {
  Result result{check.damage.empty() ? 0 : 1,
                {{"status", check.damage.empty() ? "ok" : "failed"}, {"damaged", Json::array()}}};
  for (const DamagedFile& damaged : check.damage) {
    result.json["damaged"].push_back(
        {{"path", damaged.file.string()}, {"message", damaged.message}});
    result.text += printable(damaged.message) + "\n";
  }
  if (!check.damage.empty()) result.json["message"] = check.damage.front().message;
  result.json["count"] = check.whole.size();
  result.text += check.damage.empty() ? fmt::format("{} is whole", printable(path))
                                      : fmt::format("Damaged files: {}", check.damage.size());
  if (check.whole.empty()) {
    result.text += check.damage.empty() ? ".\n" : ". No snapshot is whole.\n";
    return result;
  }
  const auto& [step, digest] = *check.whole.rbegin();
  result.json["step"] = step;
  result.json["digest"] = digest.hex();
  result.text += fmt::format(". Whole snapshots: {}, up to state {} ({}).\n", check.whole.size(),
                             step, digest.hex());
  return result;
}

class VerifyCommand : public Command {
 public:
  Help help() const override {
    return {"verify", "Check every stored byte, and name what is damaged",
            "  trainback verify runs/a\n"
            "  trainback verify runs/a --repair\n"
            "  trainback verify runs/a/snapshots/000000000500.tbs"};
  }

  void declare(Arguments& arguments) override {
    arguments.required("PATH", "", options_.path, "A run, a snapshot or a bundle");
    arguments.flag("--repair", options_.repair,
                   "Rebuild the index, salvage the journal, and set damaged files aside");
  }

  Result run() override {
    const debug::VerifyResult found = debug::verify(options_);
    Result result = result_of(found.check, options_.path.string());
    if (options_.repair) result.json["repaired"] = found.repairs;
    if (found.can_repair) {
      result.text += fmt::format("To repair what can be repaired: {}\n",
                                 command_line("verify", options_.path, "--repair"));
    }
    return result;
  }

 private:
  debug::VerifyOptions options_{.notify = note};
};

}  // namespace

std::unique_ptr<Command> make_verify_command() { return std::make_unique<VerifyCommand>(); }

}  // namespace trainback
