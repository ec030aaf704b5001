// What a subcommand is. Each has a file of its own, which parses, calls the libraries, and reports.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "debug/runners/options.h"
#include "tools/text/result.h"

namespace trainback {

// Declares a subcommand's arguments, and fills in the targets when they are parsed. `value` names
// an option's value in the help, and tells a shell what to complete: FILE, DIR, or choices such as
// "cpu|cuda". A `name` without dashes is a positional argument.
class Arguments {
 public:
  virtual ~Arguments() = default;

  virtual void required(const char* name, const char* value, std::string& target,
                        const char* help) = 0;
  virtual void required(const char* name, const char* value, Path& target, const char* help) = 0;
  virtual void required(const char* name, const char* value, int64_t& target, const char* help) = 0;
  virtual void option(const char* name, const char* value, std::optional<std::string>& target,
                      const char* help) = 0;
  virtual void option(const char* name, const char* value, std::optional<Path>& target,
                      const char* help) = 0;
  virtual void repeated(const char* name, const char* value, std::vector<std::string>& target,
                        const char* help) = 0;
  // A whole number that is not negative.
  virtual void count(const char* name, const char* value, std::optional<int64_t>& target,
                     const char* help) = 0;
  virtual void flag(const char* name, bool& target, const char* help) = 0;

  // The words after `--`, which name the user's own program.
  virtual void words_after_dashes(debug::ProgramCommand& target) = 0;
  // The same with --allow-writes, for a command that isolates the program.
  void program(debug::ProgramCommand& target);
};

// Options for a verb that runs from the command line: it handles signals, prints notes and progress
// on standard error, and can use a GPU.
debug::RunnerOptions terminal_runner();

void declare_compute(Arguments& arguments, debug::EngineOptions& target);  // All but --data.
void declare_engine(Arguments& arguments, debug::EngineOptions& target,
                    const char* data_help = "The folder that the run file's paths are relative to");
void declare_runner(Arguments& arguments,
                    debug::RunnerOptions& target);  // The engine or a program.

class Command {
 public:
  struct Help {
    const char* name;
    const char* summary;
    const char* examples;
  };

  virtual ~Command() = default;

  virtual Help help() const = 0;
  virtual bool has_json() const { return true; }
  virtual void declare(Arguments& arguments) = 0;
  virtual Result run() = 0;  // Throws Error for a wrong call or unusable input.
};

std::unique_ptr<Command> make_record_command();
std::unique_ptr<Command> make_train_command();
std::unique_ptr<Command> make_resume_command();
std::unique_ptr<Command> make_replay_command();
std::unique_ptr<Command> make_inspect_command();
std::unique_ptr<Command> make_explain_command();
std::unique_ptr<Command> make_diff_command();
std::unique_ptr<Command> make_bisect_command();
std::unique_ptr<Command> make_fork_command();
std::unique_ptr<Command> make_bundle_command();
std::unique_ptr<Command> make_report_command();
std::unique_ptr<Command> make_records_command();
std::unique_ptr<Command> make_export_command();
std::unique_ptr<Command> make_verify_command();
std::unique_ptr<Command> make_pin_command();
std::unique_ptr<Command> make_selftest_command();
std::unique_ptr<Command> make_check_command();
std::unique_ptr<Command> make_demo_command();
std::unique_ptr<Command> make_completion_command();

// All of them, in the order of the help.
std::vector<std::unique_ptr<Command>> make_commands();

// A command's own arguments, and --json.
void declare_all(Command& command, Arguments& arguments, bool& json);

// Parses the words after "trainback", and runs the command that they name.
Result run_command_line(const std::vector<std::string>& words);

}  // namespace trainback
