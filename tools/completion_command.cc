#include "snapshot/error.h"
#include "tools/command.h"
#include "tools/completion.h"

namespace trainback {
namespace {

class CompletionCommand : public Command {
 public:
  Help help() const override {
    return {"completion", "Print the script that completes these commands in a shell",
            "  source <(trainback completion bash)\n"
            "  trainback completion zsh > ~/.zfunc/_trainback\n"
            "  trainback completion fish > ~/.config/fish/completions/trainback.fish"};
  }

  bool has_json() const override { return false; }

  void declare(Arguments& arguments) override {
    arguments.required("SHELL", "bash|zsh|fish", shell_, "The shell");
  }

  Result run() override {
    if (shell_ == "bash") return {.text = bash_completion()};
    if (shell_ == "zsh") return {.text = zsh_completion()};
    if (shell_ == "fish") return {.text = fish_completion()};
    throw Error("completion takes bash, zsh or fish, not \"{}\"", shell_);
  }

 private:
  std::string shell_;
};

}  // namespace

std::unique_ptr<Command> make_completion_command() { return std::make_unique<CompletionCommand>(); }

}  // namespace trainback
