#include "snapshot/files.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "snapshot/error.h"

namespace trainback {
namespace {

[[noreturn]] void fail(std::string_view action, const Path& path, int code = errno) {
  throw_file_error(action, path, code);
}

template <class Call>
auto retry_if_interrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// O_NONBLOCK keeps a named pipe from hanging the call, and means nothing to a regular file.
Descriptor open_file(const Path& path, int flags, std::string_view action) {
  const int number = retry_if_interrupted(
      [&] { return ::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666); });
  if (number < 0) fail(action, path);
  return Descriptor(number);
}

void sync_parent(const Path& path) {
  const Path parent = path.has_parent_path() ? path.parent_path() : ".";
  const Descriptor folder = open_file(parent, O_RDONLY | O_DIRECTORY, "open");
  // EINVAL: this file system has no way to sync a folder.
  if (::fsync(folder.get()) != 0 && errno != EINVAL) fail("sync", parent);
}

// A forked child shares its parent's flocks, and would keep a run locked after the parent died.
// In a child these descriptors are pointed elsewhere, which leaves their numbers safe to close.
class HeldLocks {
 public:
  static HeldLocks& instance() {
    static auto* const locks = new HeldLocks;  // Outlives every static that holds a lock.
    return *locks;
  }
  // Both under the mutex, so that no fork sees the file open and not listed.
  Descriptor open(const Path& path, int flags) {
    const std::scoped_lock lock(mutex_);
    Descriptor descriptor = open_file(path, flags, "lock");
    numbers_.insert(descriptor.get());
    return descriptor;
  }
  void close(Descriptor& descriptor) {
    const std::scoped_lock lock(mutex_);
    numbers_.erase(descriptor.get());
    ::close(descriptor.release());
  }

 private:
  HeldLocks() {
    ::pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] { instance().drop_in_child(); });
  }
  void drop_in_child() {
    const Descriptor nothing(::open("/", O_RDONLY | O_CLOEXEC));
    for (const int number : numbers_) ::dup3(nothing.get(), number, O_CLOEXEC);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<int> numbers_;
};

}  // namespace

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

int Descriptor::release() { return std::exchange(number_, -1); }

InputFile::InputFile(Path path)
    : path_(std::move(path)), descriptor_(open_file(path_, O_RDONLY, "open")) {
  struct stat status {};
  if (::fstat(descriptor_.get(), &status) != 0) fail("read", path_);
  if (!S_ISREG(status.st_mode)) throw Error("cannot read {}: it is not a file", path_.string());
  size_ = status.st_size;
}

size_t InputFile::read_at(uint64_t offset, std::span<std::byte> into) const {
  if (offset >= size_) return 0;
  size_t done = 0;
  while (done < into.size()) {
    const ssize_t count = retry_if_interrupted([&] {
      return ::pread(descriptor_.get(), &into[done], into.size() - done,
                     static_cast<off_t>(offset + done));
    });
    if (count < 0) fail("read", path_);
    if (count == 0) break;
    done += count;
  }
  return done;
}

AtomicFile::AtomicFile(Path path) : path_(std::move(path)), partial_(path_) {
  partial_ += kPartialSuffix;
  remove_file(partial_);  // With O_EXCL, so that a link under that name is never written through.
  descriptor_ = open_file(partial_, O_WRONLY | O_CREAT | O_EXCL, "create");
}

AtomicFile::~AtomicFile() {
  if (!committed_) ::unlink(partial_.c_str());
}

void AtomicFile::write(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = retry_if_interrupted(
        [&] { return ::write(descriptor_.get(), bytes.data(), bytes.size()); });
    if (count < 0) fail("write", path_);
    bytes = bytes.subspan(count);
    size_ += count;
  }
}

void AtomicFile::commit() {
  if (::fsync(descriptor_.get()) != 0 || ::close(descriptor_.release()) != 0) fail("write", path_);
  if (::rename(partial_.c_str(), path_.c_str()) != 0) fail("create", path_);
  committed_ = true;
  sync_parent(path_);
}

FileLock::FileLock(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

FileLock::~FileLock() {
  if (descriptor_.get() >= 0) HeldLocks::instance().close(descriptor_);
}

std::optional<FileLock> FileLock::acquire(const Path& path, Mode mode, double seconds) {
  using std::chrono::steady_clock;
  const bool exclusive = mode == Mode::kExclusive;
  FileLock lock(
      HeldLocks::instance().open(path, exclusive ? O_RDWR | O_CREAT | O_NOFOLLOW : O_RDONLY));
  const auto deadline = steady_clock::now() + std::chrono::duration<double>(seconds);
  while (::flock(lock.descriptor_.get(), (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) fail("lock", path);
    if (steady_clock::now() >= deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return lock;
}

void throw_file_error(std::string_view action, const Path& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT;
  throw Error("cannot {} {}: {}{}", action, path.string(), full ? "the disk is full: " : "",
              std::generic_category().message(code));
}

std::string read_text(const Path& path, uint64_t max_bytes) {
  const InputFile file(path);
  if (file.size() > max_bytes) {
    throw Error("{} has {} bytes; the limit is {}", path.string(), file.size(), max_bytes);
  }
  std::string text(file.size(), '\0');
  text.resize(file.read_at(0, std::as_writable_bytes(std::span(text))));
  return text;
}

void write_file(const Path& path, Bytes bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void remove_file(const Path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail("remove", path);
}

void make_folders(const Path& path) {
  Path prefix;
  for (const Path& part : path) {
    prefix /= part;
    if (is_folder(prefix)) continue;
    if (::mkdir(prefix.c_str(), 0777) != 0) {
      const int code = errno;
      if (!is_folder(prefix)) fail("create the folder", prefix, code);
    }
    sync_parent(prefix);
  }
}

bool path_exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

std::vector<std::string> list_folder(const Path& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator item(path, error), end; !error && item != end;
       item.increment(error)) {
    names.push_back(item->path().filename().string());
  }
  if (error && error.value() != ENOENT && error.value() != ENOTDIR) {
    fail("list", path, error.value());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace trainback
