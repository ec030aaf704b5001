#include "tests/support/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace trainback::testing {

std::string Finished::text(const std::string& pointer) const {
  return json.value(nlohmann::json::json_pointer(pointer), std::string());
}

int64_t Finished::number(const std::string& pointer) const {
  return json.value(nlohmann::json::json_pointer(pointer), int64_t{-1});
}

std::string Finished::digest() const {
  REQUIRE_MESSAGE(text("/digest").size() == 32, out, log);
  return text("/digest");
}

Program::Program(const Words& words, const Path& log)
    : as_json_(std::ranges::count(words, "--json") > 0) {
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  overwrite(scratch_ / "log", "");
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (scratch_ / "out").c_str(),
                                     O_WRONLY | O_CREAT, 0600);
  ::posix_spawn_file_actions_addopen(&files, STDERR_FILENO,
                                     (log.empty() ? scratch_ / "log" : log).c_str(),
                                     O_WRONLY | O_NOCTTY, 0);
  const int problem =
      ::posix_spawnp(&id_, arguments[0], &files, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&files);
  REQUIRE(problem == 0);
}

Program::~Program() {
  if (id_ == 0) return;
  send(SIGKILL);
  ::waitpid(id_, nullptr, 0);
}

void Program::send(int signal) const { ::kill(id_, signal); }

Finished Program::wait() {
  int status = 0;
  ::waitpid(std::exchange(id_, 0), &status, 0);
  Finished finished{WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
                    contents_of(scratch_ / "out"), contents_of(scratch_ / "log")};
  // A sanitizer exits with 1 too, as a failed run does.
  REQUIRE_MESSAGE(finished.log.find("Sanitizer") == std::string::npos, finished.log);
  if (as_json_ && finished.exit_code >= 0) {
    finished.json = nlohmann::json::parse(finished.out, nullptr, false);
    REQUIRE_MESSAGE(finished.json.is_object(), finished.out, finished.log);
  }
  return finished;
}

Finished plain(Words words) {
  words.insert(words.begin(), TRAINBACK_PROGRAM);
  return Program(words).wait();
}

Finished run(Words words) {
  words.emplace_back("--json");
  return plain(std::move(words));
}

}  // namespace trainback::testing
