#pragma once

#include <cerrno>
#include <cstdlib>
#include <string>

#include "snapshot/files.h"

namespace trainback {

// A new folder in the system's place for them, whose name starts with `prefix`.
inline Path make_temporary_folder(const std::string& prefix) {
  std::string name = (std::filesystem::temp_directory_path() / (prefix + "-XXXXXX")).string();
  if (::mkdtemp(name.data()) == nullptr) throw_file_error("create", name, errno);
  return name;
}

// Removed with all that is in it.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::string& prefix) : path_(make_temporary_folder(prefix)) {}
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace trainback
