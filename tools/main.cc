#include <algorithm>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "tools/commands/command.h"
#include "tools/commands/processes.h"
#include "tools/text/terminal.h"

namespace trainback {
namespace {

Result error_result(const std::string& message) {
  return {.exit_code = kWrongCall,
          .json = error_json(message),
          .text = "trainback: " + printable(message) + "\n"};
}

Result run_guarded(const std::vector<std::string>& words) {
  try {
    return run_command_line(words);
  } catch (const std::bad_alloc&) {
    return error_result("out of memory");
  } catch (const std::exception& error) {
    return error_result(error.what());
  }
}

int run(const std::vector<std::string>& words) {
  // Looked for here, so that a command line that does not parse gets its error as JSON too.
  const auto own_end = std::ranges::find(words, "--");
  const bool as_json = std::find(words.begin(), own_end, "--json") != own_end;
  const Result result = run_guarded(words);
  if (result.exit_code == kWrongCall && is_follower()) give_way_to_leader();
  if (as_json && !result.json.is_null()) {
    if (result.exit_code != 0) std::fputs(result.text.c_str(), stderr);
    std::puts(result.json.dump(-1, ' ', true, Json::error_handler_t::replace).c_str());
  } else {
    std::fputs(result.text.c_str(), result.exit_code == kWrongCall ? stderr : stdout);
  }
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return result.exit_code;
  note("the result could not be written to standard output");
  return result.exit_code != 0 ? result.exit_code : kWrongCall;
}

}  // namespace
}  // namespace trainback

int main(int count, char** words) {
  const int exit_code = trainback::run({words + 1, words + count});
  trainback::end_team(exit_code);
  return exit_code;
}
