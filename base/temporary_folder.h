#pragma once

#include <cerrno>
#include <cstdlib>
#include <string>

#include "base/files.h"

namespace trainback {

// Creates a folder in the system's temporary folder, with a name that starts with `prefix`.
inline Path make_temporary_folder(const std::string& prefix) {
  std::string name = (std::filesystem::temp_directory_path() / (prefix + "-XXXXXX")).string();
  if (::mkdtemp(name.data()) == nullptr) throw_file_error("create", name, errno);
  return name;
}

// A temporary folder, which is removed with its contents when this object is destroyed.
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
