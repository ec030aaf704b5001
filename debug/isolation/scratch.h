// Where the files go that a program writes during one start.
#pragma once

#include <string_view>

#include "base/files.h"

namespace trainback::isolation {

inline constexpr const char* kSharedMemory = "/dev/shm";

// Whether `path` is `folder` or lies under it. Both are canonical.
bool is_within(std::string_view path, std::string_view folder);

// Devices and the kernel's settings. They are not the user's files, and stay as they are.
bool belongs_to_kernel(std::string_view path);

// Set, and not empty, for a program that has a private view of the files.
inline constexpr const char* kIsolatedVariable = "TRAINBACK_ISOLATED";

// A new folder that is removed with its contents, whatever permissions a program left there. If
// this process is killed, the next one that makes such a folder in the same place removes it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const Path& place = std::filesystem::temp_directory_path(),
                         std::string_view prefix = "trainback");
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }  // Canonical.

 private:
  Path path_;
  Descriptor lock_;
};

class Scratch {
 public:
  Scratch();

  // Data loaders pass every batch through /dev/shm, so what is written there stays in memory.
  const Path& on_disk() const { return on_disk_.path(); }
  const Path& in_memory() const { return in_memory_ ? in_memory_->path() : on_disk(); }

 private:
  ScratchFolder on_disk_;
  std::optional<ScratchFolder> in_memory_;
};

}  // namespace trainback::isolation
