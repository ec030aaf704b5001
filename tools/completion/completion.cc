// Shell completion, written from what the commands declare, so that it cannot fall behind them.
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "tools/commands/command.h"

namespace trainback {
namespace {

struct Argument {
  enum class Takes : uint8_t { kNothing, kText, kChoice, kFolder, kFile };

  std::vector<std::string> flags;  // "-o" and "--out". A positional argument has none.
  Takes takes;
  std::string value;  // Its name, or the choices with spaces between them.
  std::string help;
  bool repeats;
};

using enum Argument::Takes;

struct Outline : Arguments {
  Command::Help help;
  std::vector<Argument> options;
  std::vector<Argument> positionals;
  bool takes_program = false;

  explicit Outline(Command& command) : help(command.help()) {
    bool json = false;
    declare_all(command, *this, json);
    add("--help", "", "Show the options, with examples");
  }

  void required(const char* name, const char* value, std::string&, const char* text) override {
    add(name, value, text);
  }
  void required(const char* name, const char* value, Path&, const char* text) override {
    add(name, value, text);
  }
  void required(const char* name, const char* value, int64_t&, const char* text) override {
    add(name, value, text);
  }
  void option(const char* name, const char* value, std::optional<std::string>&,
              const char* text) override {
    add(name, value, text);
  }
  void option(const char* name, const char* value, std::optional<Path>&,
              const char* text) override {
    add(name, value, text);
  }
  void repeated(const char* name, const char* value, std::vector<std::string>&,
                const char* text) override {
    add(name, value, text, true);
  }
  void count(const char* name, const char* value, std::optional<int64_t>&,
             const char* text) override {
    add(name, value, text);
  }
  void flag(const char* name, bool&, const char* text) override { add(name, "", text); }
  void words_after_dashes(debug::ProgramCommand&) override { takes_program = true; }

  void add(const std::string& name, const std::string& value, const char* text,
           bool repeats = false) {
    const bool positional = !name.starts_with('-');
    Argument argument{{}, kText, positional && value.empty() ? name : value, text, repeats};
    if (value.find('|') != std::string::npos) {
      argument.takes = kChoice;
      std::ranges::replace(argument.value, '|', ' ');
    } else if (argument.value == "DIR") {
      argument.takes = kFolder;
    } else if (positional || value == "FILE") {
      argument.takes = kFile;
    } else if (value.empty()) {
      argument.takes = kNothing;
    }
    std::istringstream flags(positional ? "" : name);
    for (std::string one; std::getline(flags, one, ',');) argument.flags.push_back(one);
    (positional ? positionals : options).push_back(std::move(argument));
  }
};

std::vector<Outline> outline_commands() {
  std::vector<Outline> outlines;
  for (const auto& command : make_commands()) outlines.emplace_back(*command);
  return outlines;
}

// With a backslash before each of `special`.
std::string backslashed(std::string_view text, std::string_view special) {
  std::string safe;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) safe += '\\';
    safe += letter;
  }
  return safe;
}

constexpr std::string_view kBashStart = R"sh(# Completion of trainback, for bash.
_trainback() {
  local word=$2 before=$3 flags= offer=() i
  # Bash splits --isa=avx2 into three words.
  [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $word == = ]] && word=
  COMPREPLY=()
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] || continue
    ((i + 1 == COMP_CWORD)) && offer=(-c) || offer=(-f)
  done
  ((${#offer[@]})) || case $((COMP_CWORD > 1))${COMP_WORDS[1]} in
)sh";

constexpr std::string_view kBashEnd = R"sh(  esac
  [[ $word == -* && $flags ]] && offer=(-W "$flags")
  ((${#offer[@]})) || return 0
  if [[ ${offer[0]} != -W ]]; then
    compopt -o filenames 2>/dev/null
    # Bash's own completion knows how a path is quoted.
    [[ ${offer[0]} == -f ]] && compopt -o default 2>/dev/null && return 0
    [[ ${offer[0]} == -d ]] && compopt -o dirnames 2>/dev/null && return 0
  fi
  local IFS=$' \n'
  COMPREPLY=($(compgen "${offer[@]}" -- "$word"))
}
complete -F _trainback trainback
)sh";

std::string bash_offer(const Argument& argument) {
  if (argument.takes == kChoice) return fmt::format("offer=(-W '{}')", argument.value);
  if (argument.takes == kText) return "return 0";
  return argument.takes == kFolder ? "offer=(-d)" : "offer=(-f)";
}

constexpr std::string_view kZshSpecial = "\\\"$`";

std::string zsh_value(const Argument& argument) {
  if (argument.takes == kNothing) return "";
  if (argument.takes == kChoice) return fmt::format(":one of:({})", argument.value);
  return fmt::format(":{}:{}", backslashed(argument.value, ":"),
                     argument.takes == kText     ? " "
                     : argument.takes == kFolder ? "_files -/"
                                                 : "_files");
}

std::string fish_value(const Argument& argument) {
  if (argument.takes == kChoice) return fmt::format(" -f -a '{}'", argument.value);
  if (argument.takes == kFolder) return " -f -a '(__fish_complete_directories)'";
  return argument.takes == kFile ? " -F" : " -f";
}

std::string bash_completion() {
  std::string names;
  std::string cases;
  for (const Outline& command : outline_commands()) {
    names += fmt::format("{}{}", names.empty() ? "" : " ", command.help.name);
    cases += fmt::format("    1{}) case $before in\n", command.help.name);
    std::vector<std::string> flags;
    for (const Argument& option : command.options) {
      flags.insert(flags.end(), option.flags.begin(), option.flags.end());
      if (option.takes == kNothing) continue;
      cases += fmt::format("      {}) {} ;;\n", fmt::join(option.flags, " | "), bash_offer(option));
    }
    if (command.takes_program) flags.emplace_back("--");
    cases += fmt::format(
        "      *) flags='{}' {} ;;\n    esac ;;\n", fmt::join(flags, " "),
        command.positionals.empty() ? "offer=(-W \"$flags\")" : bash_offer(command.positionals[0]));
  }
  return fmt::format("{}    0*) flags='--help --version' offer=(-W '{}') ;;\n{}{}", kBashStart,
                     names, cases, kBashEnd);
}

std::string zsh_completion() {
  std::string names;
  std::string cases;
  for (const Outline& command : outline_commands()) {
    names += fmt::format("    \"{}:{}\"\n", command.help.name,
                         backslashed(command.help.summary, kZshSpecial));
    cases += fmt::format("  {}) _arguments", command.help.name);
    const auto add = [&](const std::string& spec) {
      cases += fmt::format(" \\\n    \"{}\"", backslashed(spec, kZshSpecial));
    };
    for (const Argument& option : command.options) {
      for (const std::string& flag : option.flags) {
        const bool joins = option.takes != kNothing && flag.starts_with("--");
        add(fmt::format("{}{}{}[{}]{}", option.repeats ? "*" : "", flag, joins ? "=" : "",
                        backslashed(option.help, "[]:"), zsh_value(option)));
      }
    }
    for (const Argument& one : command.positionals) add((one.repeats ? "*" : "") + zsh_value(one));
    cases += " ;;\n";
  }
  return fmt::format(R"sh(#compdef trainback
_trainback() {{
  local -a names=(
{}  )
  local dashes=${{words[(i)--]}}
  if ((CURRENT == 2)); then
    if [[ $PREFIX == -* ]]; then compadd -- --help --version; else _describe command names; fi
    return
  elif ((dashes < CURRENT)); then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _trainback "$@"; else compdef _trainback trainback; fi
)sh",
                     names, cases);
}

std::string fish_completion() {
  std::string script = R"sh(# Completion of trainback, for fish.
function __trainback_in
    set -l words (commandline -opc)
    test "$words[2]" = "$argv"; and not contains -- -- $words
end
complete -c trainback -f
complete -c trainback -n 'contains -- -- (commandline -opc)' -F
complete -c trainback -n __trainback_in -l help -d 'Show the commands'
complete -c trainback -n __trainback_in -l version -d 'Show the version'
)sh";
  for (const Outline& command : outline_commands()) {
    script += fmt::format("complete -c trainback -n __trainback_in -a {} -d '{}'\n",
                          command.help.name, backslashed(command.help.summary, "\\'"));
    const std::string start =
        fmt::format("complete -c trainback -n '__trainback_in {}'", command.help.name);
    for (const Argument& option : command.options) {
      script += start;
      for (const std::string& flag : option.flags) {
        script += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
      }
      if (option.takes != kNothing) script += " -r" + fish_value(option);
      script += fmt::format(" -d '{}'\n", backslashed(option.help, "\\'"));
    }
    if (!command.positionals.empty()) script += start + fish_value(command.positionals[0]) + "\n";
  }
  return script;
}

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
