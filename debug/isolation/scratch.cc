#include "debug/isolation/scratch.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace trainback::isolation {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWritesPrefix = "trainback-writes";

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

// The file that marks a scratch folder, and that its maker keeps locked. It is named after the
// machine, since a lock may not reach the others that share the folder.
Path lock_file_in(const Path& folder) {
  utsname system{};
  ::uname(&system);
  return folder / fmt::format(".trainback-lock-{}", system.nodename);
}

// The file gets its name only once it is locked. Where there are no locks, nothing is marked.
Descriptor mark_as_in_use(const Path& folder) {
  const Path unnamed = folder / ".lock";
  Descriptor file(::open(unnamed.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
    ::rename(unnamed.c_str(), lock_file_in(folder).c_str());
  }
  return file;
}

void remove_abandoned_folders(const Path& place) {
  // In a private view, the folders of the process that provides it may look unlocked.
  if (const char* isolated = std::getenv(kIsolatedVariable);
      isolated != nullptr && *isolated != 0) {
    return;
  }
  std::error_code ignored;
  for (fs::directory_iterator it(place, ignored); it != fs::end(it); it.increment(ignored)) {
    const Path& folder = it->path();
    struct stat facts {};
    if (!folder.filename().native().starts_with("trainback-") ||
        ::lstat(folder.c_str(), &facts) != 0 || !S_ISDIR(facts.st_mode) ||
        facts.st_uid != ::geteuid()) {
      continue;
    }
    const Descriptor file(::open(lock_file_in(folder).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) remove_by_force(folder);
  }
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

ScratchFolder::ScratchFolder(const Path& place, std::string_view prefix) {
  remove_abandoned_folders(place);
  std::string name = (place / prefix).string() + "-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw_file_error("create a folder in", place, errno);
  path_ = fs::canonical(name);
  lock_ = mark_as_in_use(path_);
}

ScratchFolder::~ScratchFolder() {
  lock_ = Descriptor();  // On NFS, a file that is still open would keep the folder.
  remove_by_force(path_);
}

Scratch::Scratch() : on_disk_(place_on_disk(), kWritesPrefix) {
  try {
    in_memory_.emplace(kSharedMemory, kWritesPrefix);
  } catch (const Error&) {
    return;  // The disk takes those files too.
  }
}

}  // namespace trainback::isolation
