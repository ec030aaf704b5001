#include "tests/support/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tests/support/text.h"

namespace trainback::testing {
namespace {

// Every test's results go through this, so a new key is noticed even where it is rare.
void check_keys_are_listed(const std::string& holder, const nlohmann::json& value) {
  static const Words kWords = words_of(contents_of(in_source("tests/surface/json.txt")));
  static const WordSet kListed(kWords.begin(), kWords.end());
  for (const auto& [key, item] : value.items()) {
    if (value.is_object() && has_free_keys(holder, key)) continue;
    if (value.is_object() && !kListed.contains(key))
      FAIL_CHECK("tests/surface/json.txt lacks ", key);
    if (item.is_structured()) check_keys_are_listed(value.is_object() ? key : holder, item);
  }
}

}  // namespace

bool has_free_keys(const std::string& holder, const std::string& key) {
  const bool is_stage = key.find_first_of("/0123456789") != std::string::npos;
  return holder == "metrics" || holder == "environment" || (holder == "cursor" && is_stage);
}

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
    check_keys_are_listed("", finished.json);
  }
  return finished;
}

Words mpi_launcher() {
  if (std::string_view(MPIRUN_PROGRAM).empty()) return {};
  return {MPIRUN_PROGRAM,
          "--allow-run-as-root",
          "--oversubscribe",
          "--mca",
          "pml",
          "ob1",
          "--mca",
          "btl",
          "self,vader",
          "--mca",
          "odls_base_sigkill_timeout",
          "0",
          "-x",
          "ASAN_OPTIONS=detect_leaks=0"};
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
