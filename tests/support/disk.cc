#include "tests/support/disk.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <fstream>
#include <mutex>
#include <random>
#include <set>
#include <sstream>

namespace trainback::testing {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSectorBytes = 512;

std::string read_all(const Path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

// What has reached the platters. Files are numbered here, since the system reuses its numbers.
struct Model {
  struct Name {
    int file;
    bool is_folder;
  };
  using Names = std::map<Path, Name>;

  Path root;
  Disk::Hook hook;
  Disk* disk;
  std::map<int, Path> opened;
  std::set<int> synchronous;  // Opened with O_DSYNC.
  std::map<ino_t, int> numbers;
  int count = 0;
  std::map<int, std::string> synced_contents;
  std::map<Path, Names> synced_names;
  std::mt19937 random{1};

  bool covers(const char* path) const { return std::string_view(path).starts_with(root.native()); }

  int number_of(const Path& path, bool is_new = false) {
    struct stat status {};
    ::stat(path.c_str(), &status);
    if (is_new || !numbers.contains(status.st_ino)) numbers[status.st_ino] = ++count;
    return numbers[status.st_ino];
  }

  Names names_in(const Path& folder) {
    Names names;
    for (const auto& item : fs::directory_iterator(folder)) {
      names[item.path()] = {number_of(item.path()), item.is_directory()};
    }
    return names;
  }

  void sync(const Path& path) {
    if (fs::is_directory(path)) {
      synced_names[path] = names_in(path);
    } else {
      synced_contents[number_of(path)] = read_all(path);
    }
  }

  void lose_unsynced(const Path& file) {
    std::string contents = synced_contents[number_of(file)];
    contents.resize(fs::file_size(file));
    std::ofstream(file, std::ios::binary) << contents;
  }

  bool keeps(Unsynced fate) {
    return fate == Unsynced::kSome ? random() % 2 == 0 : fate == Unsynced::kKept;
  }

  std::string surviving(int file, const std::string& now, Unsynced fate) {
    std::string contents = synced_contents[file];
    if (keeps(fate)) contents.resize(now.size());
    for (size_t at = 0; at < std::min(contents.size(), now.size()); at += kSectorBytes) {
      const size_t size = std::min({kSectorBytes, contents.size() - at, now.size() - at});
      if (keeps(fate)) contents.replace(at, size, now, at, size);
    }
    return contents;
  }

  void add_survivors(const Path& folder, Unsynced names, Unsynced contents, FolderImage& image) {
    const Names live = names_in(folder);
    Names left = synced_names[folder];
    std::erase_if(left,
                  [&](const auto& item) { return !live.contains(item.first) && keeps(names); });
    for (const auto& [path, name] : live) {
      if (keeps(names)) left[path] = name;
    }
    for (const auto& [path, name] : left) {
      if (name.is_folder) {
        add_survivors(path, names, contents, image);
        continue;
      }
      const bool same = live.contains(path) && live.at(path).file == name.file;
      image[path.lexically_relative(root)] =
          same ? surviving(name.file, read_all(path), contents) : synced_contents[name.file];
    }
  }
};

std::atomic<Model*> model{nullptr};
std::mutex mutex;
thread_local bool inside = false;  // The model's own calls pass through.

// Holds the model for one call, if there is one.
class Seam {
 public:
  Seam() : model_(inside ? nullptr : model.load()) {
    if (model_ == nullptr) return;
    mutex.lock();
    inside = true;
  }
  ~Seam() {
    if (model_ == nullptr) return;
    inside = false;
    mutex.unlock();
  }

  Model* operator->() const { return model_; }
  bool covers(const char* path) const { return model_ != nullptr && model_->covers(path); }
  bool covers(int file) const { return model_ != nullptr && model_->opened.contains(file); }
  DiskFault fault(DiskCall call) const {
    return model_->hook ? model_->hook(call, *model_->disk) : DiskFault{};
  }

  int attempt(DiskCall call, const std::function<int()>& act) const {
    const DiskFault wanted = fault(call);
    if (wanted.error == 0) return act();
    if (wanted.done_anyway || call == DiskCall::kClose) act();
    errno = wanted.error;
    return -1;
  }

 private:
  Model* model_;
};

#define REAL(name) reinterpret_cast<decltype(&::name)>(::dlsym(RTLD_NEXT, #name))

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage)
extern "C" {
int seam_open(const char* path, int flags, ...) __asm__("open");
int seam_close(int file) __asm__("close");
ssize_t seam_pwrite(int file, const void* bytes, size_t size, off_t offset) __asm__("pwrite");
ssize_t seam_writev(int file, const iovec* pieces, int count) __asm__("writev");
int seam_fallocate(int file, off_t offset, off_t size) __asm__("posix_fallocate");
int seam_fsync(int file) __asm__("fsync");
int seam_fdatasync(int file) __asm__("fdatasync");
int seam_writeback(int file, off_t offset, off_t size, unsigned flags) __asm__("sync_file_range");
int seam_rename(const char* from, const char* to) __asm__("rename");
int seam_unlink(const char* path) __asm__("unlink");
int seam_mkdir(const char* path, mode_t mode) __asm__("mkdir");
}
// NOLINTEND(misc-use-internal-linkage)

int seam_open(const char* path, int flags, ...) {
  static const auto real = REAL(open);
  va_list rest;
  va_start(rest, flags);
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;  // NOLINT(clang-analyzer-valist.*)
  va_end(rest);
  if (!Seam().covers(path)) return real(path, flags, mode);
  const Seam seam;
  const bool is_new = has_mode && !fs::exists(path);
  const auto act = [&] { return real(path, flags & ~O_DSYNC, mode); };
  const int file = is_new ? seam.attempt(DiskCall::kCreate, act) : act();
  if (file >= 0 && is_new) seam->number_of(path, true);
  if (file >= 0) seam->opened[file] = path;
  if (file >= 0 && (flags & O_DSYNC) != 0) seam->synchronous.insert(file);
  return file;
}

int seam_close(int file) {
  static const auto real = REAL(close);
  const Seam seam;
  if (!seam.covers(file)) return real(file);
  const bool wrote = (::fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY;
  seam->opened.erase(file);
  seam->synchronous.erase(file);
  return wrote ? seam.attempt(DiskCall::kClose, [&] { return real(file); }) : real(file);
}

ssize_t seam_pwrite(int file, const void* bytes, size_t size, off_t offset) {
  static const auto real = REAL(pwrite);
  if (!Seam().covers(file)) return real(file, bytes, size, offset);
  const Seam seam;
  const DiskFault fault = seam.fault(DiskCall::kWrite);
  if (fault.error != 0) return errno = fault.error, -1;
  if (fault.short_write) size -= size / 2;
  if (seam->synchronous.contains(file)) {
    std::string& synced = seam->synced_contents[seam->number_of(seam->opened[file])];
    synced.resize(std::max(synced.size(), offset + size));
    synced.replace(offset, size, static_cast<const char*>(bytes), size);
  }
  return real(file, bytes, size, offset);
}

ssize_t seam_writev(int file, const iovec* pieces, int count) {
  static const auto real = REAL(writev);
  if (!Seam().covers(file)) return real(file, pieces, count);
  const DiskFault fault = Seam().fault(DiskCall::kWrite);
  if (fault.error != 0) return errno = fault.error, -1;
  return real(file, pieces, fault.short_write ? count - count / 2 : count);
}

int seam_fallocate(int file, off_t offset, off_t size) {
  static const auto real = REAL(posix_fallocate);
  const Seam seam;
  const int error = seam.covers(file) ? seam.fault(DiskCall::kWrite).error : 0;
  return error != 0 ? error : real(file, offset, size);
}

int seam_fsync(int file) {
  static const auto real = REAL(fsync);
  if (!Seam().covers(file)) return real(file);
  const Seam seam;
  const Path& path = seam->opened[file];
  const int error = seam.fault(DiskCall::kSync).error;
  if (error == 0) {
    seam->sync(path);
    return 0;
  }
  if (!fs::is_directory(path)) seam->lose_unsynced(path);
  return errno = error, -1;
}

int seam_fdatasync(int file) { return seam_fsync(file); }

int seam_writeback(int file, off_t offset, off_t size, unsigned flags) {
  static const auto real = REAL(sync_file_range);
  return Seam().covers(file) ? 0 : real(file, offset, size, flags);
}

int seam_rename(const char* from, const char* to) {
  static const auto real = REAL(rename);
  const Seam seam;
  const auto act = [&] { return real(from, to); };
  return seam.covers(to) ? seam.attempt(DiskCall::kRename, act) : act();
}

int seam_unlink(const char* path) {
  static const auto real = REAL(unlink);
  const Seam seam;
  const auto act = [&] { return real(path); };
  return seam.covers(path) && fs::exists(path) ? seam.attempt(DiskCall::kRemove, act) : act();
}

int seam_mkdir(const char* path, mode_t mode) {
  static const auto real = REAL(mkdir);
  const Seam seam;
  const auto act = [&] { return real(path, mode); };
  return seam.covers(path) ? seam.attempt(DiskCall::kCreate, act) : act();
}

Disk::Disk(const Path& folder, Hook hook) { model = new Model{folder, std::move(hook), this}; }

Disk::~Disk() { delete model.exchange(nullptr); }

FolderImage Disk::after_power_cut(Unsynced names, Unsynced contents) {  // NOLINT(*-to-static)
  const Seam seam;
  FolderImage image;
  model.load()->add_survivors(model.load()->root, names, contents, image);
  return image;
}

FolderImage image_of(const Path& folder) {
  FolderImage image;
  for (const auto& item : fs::recursive_directory_iterator(folder)) {
    if (!item.is_directory()) image[item.path().lexically_relative(folder)] = read_all(item);
  }
  return image;
}

void replace_folder(const Path& folder, const FolderImage& image) {
  fs::remove_all(folder);
  fs::create_directories(folder);
  for (const auto& [name, contents] : image) {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << contents;
  }
}

}  // namespace trainback::testing
