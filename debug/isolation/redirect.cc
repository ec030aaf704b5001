#include "debug/isolation/redirect.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>

#include "debug/isolation/syscalls.h"

namespace trainback::isolation {
namespace {

using enum Syscall::Action;

bool only_reads(Syscall::Action action) {
  return action == kRead || action == kStat || action == kStatx || action == kReadLink ||
         action == kList || action == kGetCwd || action == kConnect;
}

const Entry& reached(const Entry& entry) {
  if (entry.error != 0) throw CallError{entry.error};
  return entry;
}

class Redirection {
 public:
  Redirection(Call& call, const Syscall& syscall, View& view)
      : call_(call), syscall_(syscall), view_(view) {}

  void read() {
    if (const auto entry = find_to_read(follows())) point_to(*entry);
  }

  void stat(int buffer, size_t time_offset) {
    const auto entry = find_to_read(follows());
    if (!entry) return;
    point_to(*entry);
    const auto time = view_.modified(entry->key);
    if (!time || entry->error != 0) return;
    // A timespec and a statx_timestamp have the same bytes on both processors.
    call_.edit_result([call = call_, to = call_.argument(buffer) + time_offset, time](long result) {
      if (result == 0) call.write(to, &*time, sizeof *time);
      return result;
    });
  }

  void read_link() {
    const auto entry = find_to_read(false);
    if (!entry) return;
    if (entry->error != 0 || !is_within(entry->key, "/proc")) return point_to(*entry);
    const std::string real = link_target(entry->key);
    const std::string seen = view_.seen_path(view_.key_of(real));
    if (seen == real) return;
    const size_t bytes = std::min<size_t>(seen.size(), call_.argument(syscall_.file.path + 2));
    call_.write(call_.argument(syscall_.file.path + 1), seen.data(), bytes);
    call_.answer(static_cast<long>(bytes));
  }

  void get_cwd() {
    const std::string real = link_target("/proc/" + std::to_string(call_.thread()) + "/cwd");
    const std::string seen = view_.seen_path(view_.key_of(real));
    if (seen == real) return;
    if (seen.size() >= call_.argument(1)) throw CallError{ERANGE};
    call_.write(call_.argument(0), seen.c_str(), seen.size() + 1);
    call_.answer(static_cast<long>(seen.size()) + 1);
  }

  void open() {
    const int how = syscall_.flags == kAbsent ? O_CREAT | O_WRONLY | O_TRUNC : flags();
    const bool creates = (how & O_CREAT) != 0;
    const bool writes = (how & O_ACCMODE) != O_RDONLY || (how & O_TRUNC) != 0;
    const bool is_exclusive = creates && (how & O_EXCL) != 0;
    const bool follow = (how & O_NOFOLLOW) == 0 && !is_exclusive;
    if ((how & O_PATH) != 0 || (!creates && !writes)) {
      if (const auto entry = find_to_read(follow)) point_to(*entry);
      return;
    }
    const Entry entry = find_to_write(syscall_.file, follow);
    if (entry.shared) return point_to(entry);
    if ((how & O_TMPFILE) == O_TMPFILE) return set_path(view_.folder_for_unnamed(entry));
    if (!entry.exists()) {
      if (!creates) throw CallError{ENOENT};
      if (path_in(syscall_.file).ends_with('/')) throw CallError{EISDIR};
      return set_path(view_.place_to_create(entry));
    }
    if (is_exclusive) throw CallError{EEXIST};
    if (writes && S_ISREG(entry.mode)) return set_path(copy_to_write(entry, (how & O_TRUNC) == 0));
    // A device, a pipe or a file to read is opened as it is. If it is gone by then, so be it.
    if (S_ISDIR(entry.mode)) throw CallError{EISDIR};
    point_to(entry);
    if (syscall_.flags != kAbsent) call_.set_argument(syscall_.flags, how & ~O_CREAT);
  }

  void truncate() {
    const Entry entry = find_to_write(syscall_.file, true);
    if (entry.shared) return point_to(entry);
    set_path(copy_to_write(entry, call_.argument(1) != 0));
  }

  void set_attribute() {
    const Entry entry = names_descriptor() ? reached(find(syscall_.file, "", true))
                                           : find_to_write(syscall_.file, follows());
    if (entry.shared) return names_descriptor() ? void() : point_to(entry);
    const std::string real = view_.real_path(entry.key);
    if (struct stat about{}; ::lstat(real.c_str(), &about) == 0 && about.st_uid != ::geteuid() &&
                             ::access(real.c_str(), W_OK) != 0) {
      throw CallError{EPERM};
    }
    const uint64_t copy = call_.push(view_.copy_to_change(entry));
    const auto cwd = static_cast<uint64_t>(AT_FDCWD);
    switch (syscall_.number) {
      case SYS_fchmod:
        return call_.replace(SYS_fchmodat, {cwd, copy, call_.argument(1)});
      case SYS_fchown:
        return call_.replace(SYS_fchownat, {cwd, copy, call_.argument(1), call_.argument(2), 0});
      case SYS_fsetxattr:
        return call_.replace(SYS_setxattr, {copy});
      case SYS_fremovexattr:
        return call_.replace(SYS_removexattr, {copy});
      default:
        return call_.set_argument(syscall_.file.path, copy);
    }
  }

  void create() {
    const Entry entry = find_to_write(syscall_.file, false);
    entry.shared ? point_to(entry) : set_path(view_.place_to_create(entry));
  }

  void link() {
    const Entry from = names_descriptor()
                           ? reached(find(syscall_.file, "", true))
                           : find_to_write(syscall_.file, (flags() & AT_SYMLINK_FOLLOW) != 0);
    const Entry to = find_to_write(syscall_.destination, false);
    if (!from.exists()) throw CallError{ENOENT};
    if (to.exists()) throw CallError{EEXIST};
    if (S_ISDIR(from.mode)) throw CallError{EPERM};
    // A file from O_TMPFILE is shared only in that it has no name yet.
    if (from.shared != to.shared && !is_within(from.key, "/proc")) throw CallError{EXDEV};
    if (!from.shared) {
      set_path(view_.copy_to_change(from));
    } else if (!names_descriptor()) {
      point_to(from);
    }
    call_.set_argument(syscall_.destination.path,
                       call_.push(to.shared ? to.key : view_.place_to_create(to)));
  }

  void remove(bool as_folder) {
    const Entry entry = find_to_write(syscall_.file, false);
    if (entry.shared) return point_to(entry);
    view_.remove(entry, as_folder || (flags() & AT_REMOVEDIR) != 0);
    call_.answer(0);
  }

  void rename() {
    const Entry from = find_to_write(syscall_.file, false);
    const Entry to = find_to_write(syscall_.destination, false);
    if (from.shared != to.shared) throw CallError{EXDEV};
    if (from.shared) {
      point_to(from);
      return call_.set_argument(syscall_.destination.path, call_.push(to.key));
    }
    view_.rename(from, to, flags());
    call_.answer(0);
  }

  void use_socket(bool binds) {
    constexpr size_t kHead = offsetof(sockaddr_un, sun_path);
    sockaddr_un address{};
    const auto bytes = static_cast<socklen_t>(call_.argument(2));
    if (bytes <= kHead || bytes > sizeof address) return;
    call_.read(call_.argument(1), &address, bytes);
    if (address.sun_family != AF_UNIX || address.sun_path[0] == '\0') return;
    const std::string_view path(address.sun_path, ::strnlen(address.sun_path, bytes - kHead));
    const Entry entry = view_.find(call_.thread(), AT_FDCWD, path, !binds);
    if (!entry.diverted && (entry.shared || !binds)) return;
    if (reached(entry).exists() == binds) throw CallError{binds ? EADDRINUSE : ENOENT};
    const std::string real =
        binds && !entry.shared ? view_.place_to_create(entry) : view_.real_path(entry.key);
    if (real.size() >= sizeof address.sun_path) throw CallError{ENAMETOOLONG};
    std::memcpy(address.sun_path, real.c_str(), real.size() + 1);
    call_.set_argument(1, call_.push(&address, kHead + real.size() + 1));
    call_.set_argument(2, kHead + real.size() + 1);
  }

 private:
  int flags() const {
    return syscall_.flags == kAbsent ? 0 : static_cast<int>(call_.argument(syscall_.flags));
  }

  bool follows() const { return syscall_.follows && (flags() & AT_SYMLINK_NOFOLLOW) == 0; }

  std::string path_in(PathArguments where) const {
    return call_.text_at(call_.argument(where.path));
  }

  bool names_descriptor() const {
    if (syscall_.file.path == kAbsent) return true;
    if (syscall_.file.descriptor == kAbsent) return false;
    if (call_.argument(syscall_.file.path) == 0) return true;  // As futimens does.
    return (flags() & AT_EMPTY_PATH) != 0 && path_in(syscall_.file).empty();
  }

  Entry find(PathArguments where, const std::string& path, bool follow) const {
    const int descriptor =
        where.descriptor == kAbsent ? AT_FDCWD : static_cast<int>(call_.argument(where.descriptor));
    return view_.find(call_.thread(), descriptor, path, follow);
  }

  // Nothing if the call can run as it is.
  std::optional<Entry> find_to_read(bool follow) const {
    if (view_.is_unchanged() || call_.argument(syscall_.file.path) == 0) return std::nullopt;
    const std::string path = path_in(syscall_.file);
    if (path.empty()) return std::nullopt;
    return find(syscall_.file, path, follow || path.ends_with('/'));
  }

  Entry find_to_write(PathArguments where, bool follow) const {
    const std::string path = path_in(where);
    if (path.empty()) throw CallError{ENOENT};
    return reached(find(where, path, follow));
  }

  void set_path(const std::string& real) {
    call_.set_argument(syscall_.file.path, call_.push(real));
  }

  void point_to(const Entry& entry) {
    if (!entry.diverted) return;
    if (!reached(entry).exists() && !entry.shared) throw CallError{ENOENT};
    set_path(view_.real_path(entry.key));
  }

  std::string copy_to_write(const Entry& entry, bool with_contents) {
    if (entry.exists() && ::access(view_.real_path(entry.key).c_str(), W_OK) != 0) {
      throw CallError{errno};
    }
    return view_.copy_to_change(entry, with_contents);
  }

  Call& call_;
  const Syscall& syscall_;
  View& view_;
};

void dispatch(Call& call, const Syscall& syscall, View& view, Listings& listings) {
  Redirection redirection(call, syscall, view);
  switch (syscall.action) {
    case kRead:
      return redirection.read();
    case kStat:
      return redirection.stat(syscall.file.path + 1, offsetof(struct stat, st_mtim));
    case kStatx:
      return redirection.stat(4, offsetof(struct statx, stx_mtime));
    case kReadLink:
      return redirection.read_link();
    case kOpen:
      return redirection.open();
    case kTruncate:
      return redirection.truncate();
    case kSetAttribute:
      return redirection.set_attribute();
    case kCreate:
      return redirection.create();
    case kLink:
      return redirection.link();
    case kUnlink:
    case kRemoveFolder:
      return redirection.remove(syscall.action == kRemoveFolder);
    case kRename:
      return redirection.rename();
    case kList:
      return listings.serve(call, view);
    case kGetCwd:
      return redirection.get_cwd();
    case kBind:
    case kConnect:
      return redirection.use_socket(syscall.action == kBind);
  }
}

}  // namespace

void redirect(Call& call, View& view, Listings& listings) {
  const Syscall* syscall = find_syscall(call.number());
  if (syscall == nullptr) return call.answer(-ENOSYS);  // The program's own filter stopped it.
  if (view.is_unchanged() && only_reads(syscall->action)) return;
  try {
    dispatch(call, *syscall, view, listings);
  } catch (const CallError& error) {
    call.answer(-error.code);
  }
}

}  // namespace trainback::isolation
