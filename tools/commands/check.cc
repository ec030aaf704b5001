#include <fmt/ranges.h>

#include "debug/check.h"
#include "tools/commands/command.h"
#include "tools/text/comparison.h"

namespace trainback {
namespace {

Result check_result(const debug::CheckResult& found) {
  const Outcome& outcome = found.outcome;
  if (outcome.status == Status::kFailed || outcome.status == Status::kInterrupted) {
    const std::string text = outcome.failure ? describe(*outcome.failure) : "";
    return {exit_code(outcome), to_json(outcome), text + "The check did not get to its end.\n"};
  }
  Result result{exit_code(outcome), {{"status", name_of(outcome.status)}, {"step", outcome.step}}};
  std::vector<std::string> lines{found.summary};
  if (outcome.reproduced) {
    result.json["reproduced"] = name_of(*outcome.reproduced);
  } else {
    result.json["differs"] = found.entries;
    result.json["cause"] = found.cause;
    if (found.first_operator) {
      result.json["operator"] = to_json(*found.first_operator);
      lines.push_back(describe(*found.first_operator));
    }
    lines.push_back(fmt::format("Likely cause: {}. {}", found.cause, found.advice));
  }
  if (found.variables && !found.variables->empty()) {
    lines.push_back(fmt::format(
        "These variables are not tracked, so their final values differ after a resume: {}.",
        fmt::join(*found.variables, ", ")));
  }
  result.json["message"] = fmt::format("{}", fmt::join(lines, " "));
  if (found.variables) result.json["variables"] = *found.variables;
  for (const std::string& line : lines) result.text += printable(line) + "\n";
  return result;
}

class CheckCommand : public Command {
 public:
  Help help() const override {
    return {"check", "Find out whether your own script repeats and resumes exactly",
            "  trainback check -- python train.py\n"
            "  trainback check --record -- python train.py        a script without trainback.Run\n"
            "  trainback check --steps 500 -- python train.py     that many steps, however long "
            "they take"};
  }

  void declare(Arguments& arguments) override {
    arguments.count("--steps", "N", options_.steps,
                    "How many steps to compare (default: past two epochs' ends, for up to 30 s)");
    arguments.flag("--record", options_.runner.program.checks_under_record,
                   "Check an unchanged script, as `trainback record` runs it");
    arguments.flag("--portable", options_.runner.program.checks_portable,
                   "Check the script as if it began with trainback.portable()");
    arguments.program(options_.runner.program);
  }

  Result run() override { return check_result(debug::check(options_)); }

 private:
  debug::CheckOptions options_{.runner = terminal_runner()};
};

}  // namespace

std::unique_ptr<Command> make_check_command() { return std::make_unique<CheckCommand>(); }

}  // namespace trainback
