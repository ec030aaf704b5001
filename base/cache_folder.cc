#include "base/cache_folder.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/error.h"

namespace trainback {
namespace {

Path path_in_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

Path home_folder() {
  if (Path home = path_in_variable("HOME"); !home.empty()) return home;
  passwd user{};
  passwd* found = nullptr;
  std::array<char, 4096> texts{};
  ::getpwuid_r(::getuid(), &user, texts.data(), texts.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

bool can_be_written(Path path) {
  if (!path.is_absolute()) return false;
  while (::access(path.c_str(), F_OK) != 0 && path.has_relative_path()) path = path.parent_path();
  return ::access(path.c_str(), W_OK) == 0;
}

Path private_temporary_folder() {
  std::error_code missing;
  const Path temporary = std::filesystem::temp_directory_path(missing);
  const Path folder = std::filesystem::absolute(missing ? "/tmp" : temporary) /
                      fmt::format("trainback-{}", ::getuid());
  ::mkdir(folder.c_str(), S_IRWXU);
  struct stat facts {};
  if (::lstat(folder.c_str(), &facts) == 0 && facts.st_uid == ::getuid()) return folder;
  throw Error("{} cannot be created or is another user's; name a folder in TRAINBACK_CACHE",
              folder.string());
}

}  // namespace

Path cache_folder() {
  if (const Path chosen = path_in_variable("TRAINBACK_CACHE"); !chosen.empty()) {
    return std::filesystem::absolute(chosen);
  }
  Path base = path_in_variable("XDG_CACHE_HOME");
  if (!base.is_absolute()) base = home_folder() / ".cache";
  return can_be_written(base / "trainback") ? base / "trainback" : private_temporary_folder();
}

}  // namespace trainback
