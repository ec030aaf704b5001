#include "debug/isolation/scratch.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace trainback::isolation {
namespace {

namespace fs = std::filesystem;

bool is_writable_disk(const char* folder) {
  struct statfs about {};
  return ::statfs(folder, &about) == 0 && about.f_type != TMPFS_MAGIC &&
         ::access(folder, W_OK) == 0;
}

// Checkpoints can be larger than the memory that a /tmp in RAM has.
Path place_on_disk() {
  const bool chosen = std::getenv("TMPDIR") != nullptr;
  if (!chosen && !is_writable_disk("/tmp") && is_writable_disk("/var/tmp")) return "/var/tmp";
  return fs::temp_directory_path();
}

// Empty if it cannot be made, with the cause in errno.
Path new_folder_in(const Path& place) {
  std::string name = (place / "trainback-writes-XXXXXX").string();
  return ::mkdtemp(name.data()) == nullptr ? Path() : fs::canonical(name);
}

void remove_by_force(const Path& folder) {
  std::error_code ignored;
  fs::permissions(folder, fs::perms::owner_all, ignored);
  for (fs::directory_iterator it(folder, ignored); it != fs::end(it); it.increment(ignored)) {
    if (fs::is_directory(it->symlink_status(ignored))) {
      remove_by_force(it->path());
    } else {
      ::unlink(it->path().c_str());
    }
  }
  ::rmdir(folder.c_str());
}

}  // namespace

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || folder == "/" || path[folder.size()] == '/');
}

bool belongs_to_kernel(std::string_view path) {
  return is_within(path, "/proc") || is_within(path, "/sys") ||
         (is_within(path, "/dev") && !is_within(path, kSharedMemory));
}

Scratch::Scratch() {
  const Path place = place_on_disk();
  on_disk_ = new_folder_in(place);
  if (on_disk_.empty()) throw_file_error("create a folder in", place, errno);
  in_memory_ = new_folder_in(kSharedMemory);
  if (in_memory_.empty()) in_memory_ = on_disk_;
}

Scratch::~Scratch() {
  remove_by_force(on_disk_);
  if (in_memory_ != on_disk_) remove_by_force(in_memory_);
}

}  // namespace trainback::isolation
