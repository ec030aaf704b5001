#include "debug/isolation/overlay.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>
#include <tuple>

namespace trainback::isolation {
namespace {

namespace fs = std::filesystem;

// The kernel writes a space in a path as \040.
std::string unescaped(const std::string& field) {
  std::string text;
  for (size_t at = 0; at < field.size(); ++at) {
    const bool is_code = field[at] == '\\' && at + 3 < field.size();
    text += is_code ? static_cast<char>(std::stoi(field.substr(at + 1, 3), nullptr, 8)) : field[at];
    if (is_code) at += 3;
  }
  return text;
}

// Parents come before what is mounted in them.
std::set<std::string> mount_points() {
  std::set<std::string> points;
  std::ifstream table("/proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    std::istringstream fields(line);
    std::string field;
    for (int skipped = 0; skipped <= 4; ++skipped) fields >> field;
    points.insert(unescaped(field));
  }
  if (!points.contains("/")) throw Unavailable("/proc/self/mountinfo does not list the root");
  return points;
}

// Sockets, such as those of the name service and the GPU's daemons, do not work through an overlay.
std::set<std::string> socket_files() {
  std::set<std::string> paths;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    const size_t start = line.find(" /");
    if (start == std::string::npos) continue;
    std::error_code gone;
    const Path path = fs::canonical(line.substr(start + 1), gone);
    if (fs::is_socket(path, gone)) paths.insert(path.string());
  }
  return paths;
}

void write_setting(const char* file, const std::string& text) {
  const Descriptor setting(::open(file, O_WRONLY | O_CLOEXEC));
  require(setting.get(), fmt::format("open {}", file));
  require(::write(setting.get(), text.data(), text.size()), fmt::format("write {}", file));
}

// The user keeps their ids, and loses the namespace's capabilities at execve.
void enter_user_namespace() {
  const uid_t user = ::geteuid();
  const gid_t group = ::getegid();
  require(::unshare(CLONE_NEWUSER | CLONE_NEWNS), "make a user namespace");
  write_setting("/proc/self/setgroups", "deny");
  write_setting("/proc/self/uid_map", fmt::format("{0} {0} 1", user));
  write_setting("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
  require(::prctl(PR_SET_SECUREBITS, long{SECBIT_NOROOT}), "give up root's capabilities");
}

// A user namespace may not drop these from a mount.
unsigned long restrictions_of(const struct statvfs& mount) {
  return ((mount.f_flag & ST_NOSUID) != 0 ? MS_NOSUID : 0) |
         ((mount.f_flag & ST_NODEV) != 0 ? MS_NODEV : 0) |
         ((mount.f_flag & ST_NOEXEC) != 0 ? MS_NOEXEC : 0);
}

void make_folder_like(const Path& model, const Path& folder) {
  struct stat about {};
  if (::stat(model.c_str(), &about) != 0 || ::mkdir(folder.c_str(), S_IRWXU) != 0) return;
  // An owner that the namespace does not know cannot be set, and the folder is then the user's.
  std::ignore = ::chown(folder.c_str(), about.st_uid, about.st_gid);
  ::chmod(folder.c_str(), about.st_mode & ALLPERMS);
}

// Builds a second tree of mounts in the scratch, and makes it the process's root.
class NewRoot {
 public:
  NewRoot(const Scratch& scratch, Coverage coverage)
      : scratch_(scratch), coverage_(coverage), root_((scratch.on_disk() / "root").string()) {}

  void build(const Path& shared) {
    if (::unshare(CLONE_NEWNS) != 0) {
      if (coverage_ == Coverage::kComplete) require(-1, "make a mount namespace");
      enter_user_namespace();
      in_user_namespace_ = true;
    }
    require(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
    points_ = mount_points();
    // Unbindable, so that the tree is not copied into itself.
    fs::create_directory(root_);
    require(::mount(root_.c_str(), root_.c_str(), nullptr, MS_BIND, nullptr), "mount a folder");
    require(::mount(nullptr, root_.c_str(), nullptr, MS_UNBINDABLE, nullptr), "mount a folder");
    for (const std::string& point : points_) add_mount(point);
    if (!points_.contains(kSharedMemory) && fs::is_directory(kSharedMemory)) {
      add_mount(fs::canonical(kSharedMemory));
    }
    if (overlays_ == 0) throw Unavailable("no folder here takes an overlay");
    for (const std::string& socket : socket_files()) bind(socket);
    require(bind(shared), "share the exchange folder");
  }

  void enter() const {
    require(::chdir(root_.c_str()), "enter the new root");
    if (::syscall(SYS_pivot_root, ".", ".") == 0) {
      require(::umount2(".", MNT_DETACH), "leave the old root");
    } else {
      require(::chroot("."), "enter the new root");
    }
    require(::chdir(cwd_.c_str()), "return to the current folder");
  }

 private:
  int bind(const std::string& path) const {
    return ::mount(path.c_str(), (root_ + path).c_str(), nullptr, MS_BIND | MS_REC, nullptr);
  }

  // Binding a mount also binds the mounts under it, still writable. Each of those is covered later.
  void add_mount(const std::string& point) {
    if (belongs_to_kernel(point)) {
      const bool is_top = point.rfind('/') == 0;
      if (is_top) require(bind(point), "mount " + point);
      return;
    }
    struct statvfs about {};
    if (::statvfs(point.c_str(), &about) != 0) {
      // The mount is hidden, forbidden or disconnected, so the program cannot use it either.
      if (errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ENOTCONN) return;
      require(-1, "examine " + point);
    }
    const bool is_writable = (about.f_flag & ST_RDONLY) == 0;
    const unsigned long restrictions = restrictions_of(about);
    const bool is_folder = fs::is_directory(point);
    if (is_writable && is_folder && add_overlay(point, restrictions)) return;
    if (is_writable && coverage_ == Coverage::kComplete) {
      if (!is_folder) errno = ENOTDIR;
      require(-1, "put an overlay on " + point);
    }
    require(bind(point), "mount " + point);
    require(::mount(nullptr, (root_ + point).c_str(), nullptr,
                    MS_REMOUNT | MS_BIND | MS_RDONLY | restrictions, nullptr),
            "make " + point + " read-only");
    if (is_writable && is_folder) add_overlays_in(point, restrictions);
  }

  // In a user namespace, a folder with a mount under it takes no overlay. Its other folders do.
  void add_overlays_in(const std::string& folder, unsigned long restrictions) {
    const bool holds_mount = std::ranges::any_of(points_, [&](const std::string& point) {
      return point != folder && is_within(point, folder);
    });
    if (!holds_mount) return;
    std::error_code closed;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, closed)) {
      const std::string path = entry.path().string();
      if (points_.contains(path) || !fs::is_directory(entry.symlink_status(closed))) continue;
      if (!add_overlay(path, restrictions)) add_overlays_in(path, restrictions);
    }
  }

  bool add_overlay(const std::string& folder, unsigned long restrictions) {
    if (is_within(folder, kSharedMemory))
      return mount_overlay(folder, restrictions, scratch_.in_memory());
    // NFS and a container's own overlay cannot hold an overlay's changes.
    return mount_overlay(folder, restrictions, scratch_.on_disk()) ||
           (coverage_ == Coverage::kPartial &&
            mount_overlay(folder, restrictions, scratch_.in_memory()));
  }

  bool mount_overlay(const std::string& folder, unsigned long restrictions, const Path& store) {
    const Path layer = store / std::to_string(++attempts_);
    fs::create_directories(layer / "work");
    make_folder_like(folder, layer / "upper");
    if (in_user_namespace_) make_ways(folder, layer / "upper");
    // By descriptor, since the options have no way to quote every path.
    const Descriptor lower(::open(folder.c_str(), O_PATH | O_CLOEXEC));
    const Descriptor ours(::open(layer.c_str(), O_PATH | O_CLOEXEC));
    const std::string options =
        fmt::format("lowerdir={0}/{1},upperdir={0}/{2}/upper,workdir={0}/{2}/work,",
                    "/proc/self/fd", lower.get(), ours.get());
    const auto mount_with = [&](const char* more) {
      return ::mount("trainback", (root_ + folder).c_str(), "overlay", restrictions,
                     (options + more).c_str()) == 0;
    };
    // "volatile" spares a sync of the whole disk when the program ends. Without redirect_dir,
    // which takes real privilege, an old folder cannot be renamed.
    const bool mounted = mount_with("volatile,redirect_dir=on") ||
                         (coverage_ == Coverage::kPartial && mount_with("volatile,userxattr"));
    overlays_ += mounted ? 1 : 0;
    return mounted;
  }

  // An overlay copies a file's folders before it writes, and cannot copy one whose owner the
  // namespace does not know. So those that lead to the usual places are made beforehand.
  void make_ways(const std::string& folder, const Path& upper) const {
    const char* home = std::getenv("HOME");
    for (const Path& usual : {cwd_, Path(home != nullptr ? home : "/"), Path("/var/tmp"),
                              scratch_.on_disk().parent_path()}) {
      std::error_code absent;
      const Path place = fs::canonical(usual, absent);
      if (!is_within(place.string(), folder)) continue;
      Path way;
      for (const Path& name : place.lexically_relative(folder)) {
        way /= name;
        make_folder_like(folder / way, upper / way);
      }
    }
  }

  const Scratch& scratch_;
  Coverage coverage_;
  std::string root_;
  Path cwd_ = fs::current_path();
  std::set<std::string> points_;
  bool in_user_namespace_ = false;
  int attempts_ = 0;
  int overlays_ = 0;
};

}  // namespace

int run_in_overlay(const Invocation& invocation, const Path& shared, Coverage coverage) {
  const Scratch scratch;
  const auto prepare = [&] {
    NewRoot root(scratch, coverage);
    root.build(shared);
    root.enter();
  };
  return run_child(invocation, {.prepare = prepare});
}

}  // namespace trainback::isolation
