// The part of View that changes it. Each check gives the errno that the kernel would.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <tuple>

#include "debug/isolation/view.h"

namespace trainback::isolation {
namespace {

namespace fs = std::filesystem;

void check(int result) {
  if (result < 0) throw CallError{errno};
}

std::string new_store(const Path& scratch) {
  fs::create_directory(scratch / "files");
  return (scratch / "files").string();
}

void copy(const std::string& from, const std::string& to, bool with_contents) {
  struct stat about {};
  check(::lstat(from.c_str(), &about));
  if (S_ISDIR(about.st_mode)) {
    check(::mkdir(to.c_str(), S_IRWXU));
  } else if (S_ISLNK(about.st_mode)) {
    check(::symlink(link_target(from).c_str(), to.c_str()));
  } else if (S_ISREG(about.st_mode) && with_contents) {
    std::error_code problem;
    fs::copy_file(from, to, problem);
    if (problem) {
      ::unlink(to.c_str());
      throw CallError{problem.value()};
    }
  } else {
    check(::mknod(to.c_str(), about.st_mode, about.st_rdev));
  }
  // Only root can give a file away. Anyone else's copy is their own.
  std::ignore = ::lchown(to.c_str(), about.st_uid, about.st_gid);
  if (!S_ISLNK(about.st_mode)) ::chmod(to.c_str(), about.st_mode & ALLPERMS);
  const std::array times{about.st_atim, about.st_mtim};
  ::utimensat(AT_FDCWD, to.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

}  // namespace

View::View(const Scratch& scratch, const Path& shared)
    : disk_(new_store(scratch.on_disk())),
      memory_(new_store(scratch.in_memory())),
      shared_(shared.string()) {}

const std::string& View::store_for(const std::string& key) const {
  return is_within(key, kSharedMemory) && !is_within(key, disk_) ? memory_ : disk_;
}

std::string View::new_slot(const std::string& near) {
  return fmt::format("{}/{}", store_for(near), ++slots_);
}

std::string View::copy_to_change(const Entry& entry, bool with_contents) {
  if (!entry.exists()) throw CallError{ENOENT};
  std::string real = real_path(entry.key);
  if (!is_scratch(real)) {
    const std::string slot = new_slot(entry.key);
    copy(real, slot, with_contents);
    originals_[slot] = entry.key;
    real = copies_[entry.key] = slot;
    // From here on, the folder's modification time is that of its copy.
    if (const auto time = modified(entry.key)) {
      const std::array times{*time, *time};
      ::utimensat(AT_FDCWD, slot.c_str(), times.data(), 0);
      changes_[entry.key].modified.reset();
    }
  }
  return real;
}

std::string View::place_to_create(const Entry& entry) {
  if (entry.exists()) throw CallError{EEXIST};
  check_folder_is_writable(entry);
  // Two threads that create one name get one slot, and the kernel decides between them.
  if (places_.contains(entry.key) && is_scratch(entry.key)) return entry.key;
  std::string slot = new_slot(entry.folder);
  set(entry, slot);
  return slot;
}

std::string View::folder_for_unnamed(const Entry& folder) const {
  if (!S_ISDIR(folder.mode)) throw CallError{folder.exists() ? ENOTDIR : ENOENT};
  check(::access(real_path(folder.key).c_str(), W_OK | X_OK));
  return store_for(folder.key);
}

void View::remove(const Entry& entry, bool as_folder) {
  if (!entry.exists()) throw CallError{ENOENT};
  check_folder_is_writable(entry);
  check_is_removable(entry, as_folder);
  set(entry, "");
  discard(entry.key);
}

void View::rename(const Entry& from, const Entry& to, unsigned flags) {
  const bool exchanges = flags == RENAME_EXCHANGE;
  if (flags != 0 && flags != RENAME_NOREPLACE && !exchanges) throw CallError{EINVAL};
  if (!from.exists() || (exchanges && !to.exists())) throw CallError{ENOENT};
  if (flags == RENAME_NOREPLACE && to.exists()) throw CallError{EEXIST};
  if (from.key == to.key) return;
  check_folder_is_writable(from);
  check_folder_is_writable(to);
  check_is_outside(to.folder, from.key);
  if (exchanges) {
    check_is_outside(from.folder, to.key);
  } else if (to.exists()) {
    check_is_removable(to, S_ISDIR(from.mode));
    discard(to.key);
  }
  set(from, exchanges ? to.key : "");
  set(to, from.key);
}

void View::check_folder_is_writable(const Entry& entry) const {
  if (entry.name.empty()) throw CallError{entry.exists() ? EINVAL : ENOENT};
  check(::access(real_path(entry.folder).c_str(), W_OK | X_OK));
}

void View::check_is_removable(const Entry& entry, bool as_folder) const {
  if (S_ISDIR(entry.mode) != as_folder) throw CallError{as_folder ? ENOTDIR : EISDIR};
  if (!as_folder) return;
  for (const ListedName& listed : list(entry.key)) {
    if (listed.name != "." && listed.name != "..") throw CallError{ENOTEMPTY};
  }
}

void View::check_is_outside(const std::string& folder, const std::string& moved) const {
  for (std::string key = folder; key != "/"; key = place_of(key).folder) {
    if (key == moved) throw CallError{EINVAL};
  }
}

void View::set(const Entry& entry, const std::string& key) {
  Changes& changes = changes_[entry.folder];
  struct stat hidden {};
  if (key.empty() && ::lstat((entry.folder + '/' + entry.name).c_str(), &hidden) != 0 &&
      errno == ENOENT) {
    changes.keys.erase(entry.name);  // Otherwise every temporary file would grow the table.
  } else {
    changes.keys[entry.name] = key;
  }
  if (!key.empty()) places_[key] = {entry.folder, entry.name};
  // Python's import lists a folder again only when its time has moved.
  if (const std::string real = real_path(entry.folder); is_scratch(real)) {
    ::utimensat(AT_FDCWD, real.c_str(), nullptr, 0);
  } else {
    ::clock_gettime(CLOCK_REALTIME, &changes.modified.emplace());
  }
}

void View::discard(const std::string& key) {
  const std::string real = real_path(key);
  if (is_scratch(real)) std::remove(real.c_str());
  if (is_scratch(key)) changes_.erase(key);
  originals_.erase(real);
  copies_.erase(key);
  places_.erase(key);
}

}  // namespace trainback::isolation
