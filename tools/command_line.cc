// The table of subcommands, and the only file that knows the argument parser.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>

#include "engine/kernels/kernels.h"
#include "replay/environment.h"
#include "snapshot/error.h"
#include "snapshot/format.h"
#include "tools/command.h"

namespace trainback {
namespace {

constexpr std::array kCommands{
    make_train_command,   make_resume_command, make_replay_command,  make_explain_command,
    make_inspect_command, make_diff_command,   make_bisect_command,  make_fork_command,
    make_bundle_command,  make_report_command, make_records_command, make_export_command,
    make_verify_command,  make_pin_command,    make_check_command,   make_selftest_command,
    make_demo_command,
};

constexpr const char* kFooter = R"(Examples:
  trainback demo                           see a run fail, and the failure replayed
  trainback train mlp.toml --out runs/a    train, with snapshots and a journal
  trainback replay runs/a                  go straight to its failure
  trainback bundle runs/a -o bug.tbk       pack that failure into one small file
  trainback train --help                   the options of one command

Exit codes: 0 done, 1 the run failed, 2 wrong call or unusable input, 3 the replay left the
journal, 128+n stopped by signal n.)";

// Always decimal, where the parser's own would read 010 as 8.
int64_t parse_count(const char* name, const std::string& text) {
  int64_t value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0) {
    throw Error("{} takes a whole number from 0 up, not \"{}\"", name, text);
  }
  return value;
}

class Parser : public Arguments {
 public:
  explicit Parser(CLI::App& app) : app_(app) {}

  void required(const char* name, const char* value, std::string& target,
                const char* help) override {
    single(name, value, help, [&target](const std::string& text) { target = text; })->required();
  }
  void option(const char* name, const char* value, std::optional<std::string>& target,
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
    app_.add_flag(name, target, help);
  }
  void program(Program& target) override { program_ = &target; }

  Program* declared_program() const { return program_; }

 private:
  CLI::Option* single(const char* name, const char* value, const char* help,
                      const std::function<void(const std::string&)>& take) {
    return app_.add_option_function<std::string>(name, take, help)->type_name(value);
  }

  CLI::App& app_;
  Program* program_ = nullptr;
};

}  // namespace

Result run_command_line(const std::vector<std::string>& words) {
  CLI::App app("Snapshots a training run's whole state, and replays it from any step, bit for bit.",
               "trainback");
  app.footer(kFooter);
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", fmt::format("trainback {} (format {}, numerics {})", version(),
                                                kFormatVersion, kNumericsVersion));
  bool json = false;
  Program* program = nullptr;
  std::vector<std::unique_ptr<Command>> commands;
  for (const auto make : kCommands) {
    Command& command = *commands.emplace_back(make());
    const Command::Help help = command.help();
    Parser parser(*app.add_subcommand(help.name, help.summary)
                       ->footer(std::string("Examples:\n") + help.examples));
    command.declare(parser);
    parser.flag("--json", json, "Print the result as one JSON object");
    if (!words.empty() && words.front() == help.name) program = parser.declared_program();
  }
  const auto own_end = program != nullptr ? std::ranges::find(words, "--") : words.end();

  try {
    app.parse(std::vector(std::make_reverse_iterator(own_end), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
  } catch (const CLI::CallForVersion& version) {
    return {.text = std::string(version.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    throw Error("{}; see `trainback {}--help`", error.what(),
                chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (program != nullptr && own_end != words.end()) *program = {{own_end + 1, words.end()}, !json};
  for (const auto& command : commands) {
    if (app.got_subcommand(command->help().name)) return command->run();
  }
  return {.exit_code = kWrongCall, .json = error_json("no command was given"), .text = app.help()};
}

}  // namespace trainback
