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

// Folders that are removed with their contents, whatever permissions the program left there.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  ~Scratch();

  // Both are canonical. Data loaders pass every batch through /dev/shm, so what is written there
  // stays in memory.
  const Path& on_disk() const { return on_disk_; }
  const Path& in_memory() const { return in_memory_; }

 private:
  Path on_disk_;
  Path in_memory_;
};

}  // namespace trainback::isolation
