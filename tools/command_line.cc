// The table of subcommands, and the only file that knows the argument parser.
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "engine/kernels/kernels.h"
#include "replay/verify/launches.h"
#include "snapshot/file/snapshot_file.h"
#include "tools/commands/command.h"

namespace trainback {
namespace {

constexpr std::array kCommands{
    make_record_command,   make_train_command,   make_resume_command,     make_replay_command,
    make_explain_command,  make_inspect_command, make_diff_command,       make_bisect_command,
    make_fork_command,     make_bundle_command,  make_report_command,     make_records_command,
    make_export_command,   make_verify_command,  make_pin_command,        make_check_command,
    make_selftest_command, make_demo_command,    make_completion_command,
};

constexpr const char* kFooter = R"(Examples:
  trainback demo                           see a run fail, and the failure replayed
  trainback record -- python train.py      record your own script, as it is
  trainback train mlp.toml --out runs/a    train, with snapshots and a journal
  trainback replay runs/a                  go straight to its failure
  trainback bundle runs/a -o bug.tbk       pack that failure into one small file
  trainback check -- python train.py       find out whether your own script is exact
  trainback train --help                   the options of one command

State T is the state after T steps. After --, COMMAND is your own program: give it whenever
trainback has to run that program's steps again. --threads, --isa, --device, --data and --set
apply only to the built-in engine.

Exit codes: 0 done, 1 the run failed, 2 invalid arguments or unusable input, 3 the replay
diverged from the recording, 128+n stopped by signal n.)";

// Always decimal, where the parser's own would read 010 as 8.
int64_t parse_count(const char* name, const std::string& text) {
  int64_t value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0) {
    throw Error("{} takes a whole number from 0 up, not \"{}\"", name, text);
  }
  return value;
}

class HelpPage : public CLI::Formatter {
 public:
  explicit HelpPage(std::string usage_ending = "") : usage_ending_(std::move(usage_ending)) {
    column_width(kColumnWidth);
    label("SUBCOMMAND", "COMMAND");
    label("REQUIRED", "(required)");
    label("Positionals", "Arguments");
  }

  std::string make_usage(const CLI::App* app, std::string name) const override {
    std::string usage = Formatter::make_usage(app, std::move(name));
    return usage.insert(usage.find_last_not_of('\n') + 1, usage_ending_);
  }

 private:
  static constexpr size_t kColumnWidth = 33;

  std::string usage_ending_;
};

class Parser : public Arguments {
 public:
  explicit Parser(CLI::App& app) : app_(app) {}

  void required(const char* name, const char* value, std::string& target,
                const char* help) override {
    single(name, value, help, [&target](const std::string& text) { target = text; })->required();
  }
  void required(const char* name, const char* value, Path& target, const char* help) override {
    single(name, value, help, [&target](const std::string& text) { target = text; })->required();
  }
  void required(const char* name, const char* value, int64_t& target, const char* help) override {
    single(name, value, help, [&target, name](const std::string& text) {
      target = parse_count(name, text);
    })->required();
  }
  void option(const char* name, const char* value, std::optional<std::string>& target,
              const char* help) override {
    single(name, value, help, [&target](const std::string& text) { target = text; });
  }
  void option(const char* name, const char* value, std::optional<Path>& target,
              const char* help) override {
    single(name, value, help, [&target](const std::string& text) { target = text; });
  }
  void repeated(const char* name, const char* value, std::vector<std::string>& target,
                const char* help) override {
    app_.add_option(name, target, help)->type_name(value)->allow_extra_args(name[0] != '-');
  }
  void count(const char* name, const char* value, std::optional<int64_t>& target,
             const char* help) override {
    single(name, value, help,
           [&target, name](const std::string& text) { target = parse_count(name, text); });
  }
  void flag(const char* name, bool& target, const char* help) override {
    app_.add_flag(name, target, help)->disable_flag_override();
  }
  void words_after_dashes(debug::ProgramCommand& target) override {
    program_ = &target;
    app_.formatter(std::make_shared<HelpPage>(" [-- COMMAND...]"));
  }

  debug::ProgramCommand* declared_program() const { return program_; }

 private:
  CLI::Option* single(const char* name, const char* value, const char* help,
                      const std::function<void(const std::string&)>& take) {
    // The parser takes whatever follows an option as its value, even another option.
    const auto checked = [name, take](const std::string& text) {
      if (text.empty() || (name[0] == '-' && text.starts_with("--"))) {
        throw CLI::ValidationError(fmt::format("{} needs a value, and got \"{}\"", name, text));
      }
      take(text);
    };
    return app_.add_option_function<std::string>(name, checked, help)->type_name(value);
  }

  CLI::App& app_;
  debug::ProgramCommand* program_ = nullptr;
};

}  // namespace

std::vector<std::unique_ptr<Command>> make_commands() {
  std::vector<std::unique_ptr<Command>> commands;
  for (const auto make : kCommands) commands.push_back(make());
  return commands;
}

void declare_all(Command& command, Arguments& arguments, bool& json) {
  command.declare(arguments);
  if (command.has_json()) arguments.flag("--json", json, "Print the result as one JSON object");
}

Result run_command_line(const std::vector<std::string>& words) {
  CLI::App app("Snapshots a training run's whole state, and replays it from any step, bit for bit.",
               "trainback");
  app.footer(kFooter);
  app.formatter(std::make_shared<HelpPage>());
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", fmt::format("trainback {} (format {}, numerics {})", version(),
                                                kFormatVersion, kNumericsVersion));
  bool json = false;
  debug::ProgramCommand* program = nullptr;
  const auto commands = make_commands();
  std::vector<std::string_view> names;
  Command* chosen = nullptr;
  for (const auto& command : commands) {
    const Command::Help help = command->help();
    Parser parser(*app.add_subcommand(help.name, help.summary)
                       ->group("Commands")
                       ->footer(std::string("Examples:\n") + help.examples));
    declare_all(*command, parser, json);
    names.emplace_back(help.name);
    if (words.empty() || words.front() != help.name) continue;
    chosen = command.get();
    program = parser.declared_program();
  }
  if (chosen == nullptr && !words.empty() && !words.front().starts_with('-')) {
    throw Error("there is no command \"{}\"; `trainback --help` describes these: {}", words.front(),
                fmt::join(names, ", "));
  }
  const auto own_end = program != nullptr ? std::ranges::find(words, "--") : words.end();
  const std::string help_command =
      fmt::format("`trainback {}--help`", chosen != nullptr ? words.front() + " " : "");

  try {
    app.parse(std::vector(std::make_reverse_iterator(own_end), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
  } catch (const CLI::CallForVersion& version) {
    return {.text = std::string(version.what()) + "\n"};
  } catch (const CLI::ExtrasError&) {
    const std::vector<std::string> extras = app.remaining(true);  // The error has them backwards.
    const bool may_be_program = program != nullptr && !extras.front().starts_with('-');
    throw Error("did not expect \"{}\"{}; see {}", fmt::join(extras, " "),
                may_be_program ? ". A program goes after --" : "", help_command);
  } catch (const CLI::ParseError& error) {
    throw Error("{}; see {}", error.what(), help_command);
  }
  if (program != nullptr && own_end != words.end()) {
    program->words.assign(own_end + 1, words.end());
    program->may_use_stdout = !json;
  }
  if (chosen != nullptr) return chosen->run();
  return {.exit_code = kWrongCall, .json = error_json("no command was given"), .text = app.help()};
}

}  // namespace trainback
