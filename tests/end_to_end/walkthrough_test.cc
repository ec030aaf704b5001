// Runs each command of docs/debugging.md's console blocks, and looks for each line shown under it.
#include <sstream>

#include "tests/support/program.h"

namespace trainback::testing {
namespace {

struct Shown {
  std::string command;
  std::vector<std::string> lines;
};

std::vector<Shown> commands_in(const std::string& page) {
  std::vector<Shown> commands;
  std::istringstream lines(page);
  bool in_block = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("```")) {
      in_block = line == "```console";
    } else if (in_block && line.starts_with("$ ")) {
      commands.push_back({line.substr(2)});
    } else if (in_block) {
      commands.back().lines.push_back(line);
    }
  }
  return commands;
}

// "..." stands for anything.
bool shows(const std::string& output, std::string_view line) {
  size_t at = 0;
  while (at != std::string::npos && !line.empty()) {
    const std::string_view part = line.substr(0, line.find("..."));
    at = output.find(part, at);
    line.remove_prefix(std::min(line.size(), part.size() + 3));
  }
  return at != std::string::npos;
}

TEST_CASE_FIXTURE(Scratch, "the commands of the guide to debugging do what it says") {
  const Path source = SOURCE_FOLDER;
  std::filesystem::create_directory_symlink(source / "examples", path() / "examples");
  const std::vector<Shown> commands = commands_in(contents_of(source / "docs/debugging.md"));
  CHECK(commands.size() > 20);
  for (const Shown& shown : commands) {
    const Finished done =
        Program({"sh", "-c", R"(cd "$0"; PATH=$1:$2:$PATH; exec 2>&1; )" + shown.command, path(),
                 Path(TRAINBACK_PROGRAM).parent_path(), Path(OWN_LOOP_PROGRAM).parent_path()})
            .wait();
    INFO(shown.command, "\n", done.out);
    CHECK(done.exit_code != 2);
    CHECK(done.exit_code != 127);
    CHECK(done.out.find("Sanitizer") == std::string::npos);
    for (const std::string& line : shown.lines) CHECK_MESSAGE(shows(done.out, line), line);
  }
}

}  // namespace
}  // namespace trainback::testing
