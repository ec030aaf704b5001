#include "snapshot/bundle_file.h"
#include "snapshot/run_check.h"
#include "tools/command.h"
#include "tools/terminal.h"

namespace trainback {
namespace {

Result result_of(const RunCheck& check, const std::string& path) {
  Result result{check.damage.empty() ? 0 : 1,
                {{"status", check.damage.empty() ? "ok" : "failed"}, {"damaged", Json::array()}}};
  for (const Finding& finding : check.damage) {
    result.json["damaged"].push_back(
        {{"path", finding.file.string()}, {"message", finding.message}});
    result.text += printable(finding.message) + "\n";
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

RunCheck check_file(const Path& file) {
  try {
    const Snapshot snapshot = is_plain_snapshot(file) || !path_exists(file)
                                  ? check_snapshot(file)
                                  : read_bundle(file).start;
    return {.whole = {{snapshot.step, snapshot.digest}}};
  } catch (const Damage& damage) {
    return {.damage = {{file, damage.what()}}};
  }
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
    arguments.required("PATH", "", path_, "A run, a snapshot or a bundle");
    arguments.flag("--repair", repair_,
                   "Rebuild the index, salvage the journal, and set damaged files aside");
  }

  Result run() override {
    if (repair_) return repair();
    if (!is_folder(path_)) return result_of(check_file(path_), path_);
    Result result = result_of(check_run(path_), path_);
    if (result.exit_code != 0) {
      result.text += fmt::format("To mend what can be mended: {}\n",
                                 command_line("verify", path_, "--repair"));
    }
    return result;
  }

 private:
  Result repair() const {
    RunWriter writer = RunWriter::open(path_);
    const std::vector<std::string> changes = repair_run(writer);
    for (const std::string& change : changes) note(change);
    Result result = result_of(check_run(path_), path_);
    result.json["repaired"] = changes;
    return result;
  }

  std::string path_;
  bool repair_ = false;
};

}  // namespace

std::unique_ptr<Command> make_verify_command() { return std::make_unique<VerifyCommand>(); }

}  // namespace trainback
