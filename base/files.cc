#include "base/files.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/file_system.h"
#include "base/working_copy.h"

namespace trainback {
namespace {

constexpr size_t kEarlyWritebackBytes = size_t{128} << 10;
constexpr uint64_t kPageBytes = 4096;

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

void write_all(const Descriptor& file, const Path& path, uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = retry_if_interrupted([&] {
      return ::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    });
    if (count <= 0) fail("write", path, count < 0 ? errno : EIO);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

Descriptor open_to_read(const Path& path) {
  return is_bucket_url(path) ? Descriptor() : open_file(path, O_RDONLY, "open");
}

// Some file systems that lack flock have the locks of fcntl. Returns 0 or the error.
int try_to_lock(const Descriptor& file) {
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return 0;
  if (!means_no_locks(errno)) return errno;
  struct flock whole {};
  whole.l_type = F_WRLCK;
  const bool is_held =
      ::fcntl(file.get(), F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
  return is_held ? EWOULDBLOCK : 0;
}

// A forked child shares its parent's flocks, and would keep a run locked after the parent died.
// In a child these descriptors are pointed elsewhere, which leaves their numbers safe to close.
class HeldLocks {
 public:
  static HeldLocks& instance() {
    static auto* const locks = new HeldLocks;  // Outlives every static that holds a lock.
    return *locks;
  }
  // Open and list the file under the mutex, so that no fork sees it open but unlisted.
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

InputFile::InputFile(Path path) : path_(std::move(path)), descriptor_(open_to_read(path_)) {
  if (is_bucket_url(path_)) {
    size_ = open_in_bucket(path_);
    return;
  }
  struct stat status {};
  if (::fstat(descriptor_.get(), &status) != 0) fail("read", path_);
  if (!S_ISREG(status.st_mode)) throw Error("cannot read {}: it is not a file", path_.string());
  size_ = status.st_size;
}

size_t InputFile::read_at(uint64_t offset, std::span<std::byte> into) const {
  if (offset >= size_) return 0;
  if (is_bucket_url(path_)) return read_in_bucket(path_, offset, into);
  WorkingCopy::fill_if_stub(path_, descriptor_, offset, into.size());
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
  if (is_bucket_url(path_)) {
    std::string name = (std::filesystem::temp_directory_path() / "trainback-XXXXXX").string();
    descriptor_ = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
    if (descriptor_.get() < 0) fail("create", name);
    partial_ = name;
    return;
  }
  refuse_url(path_);
  // As root, renaming over /dev/null or /dev/stdout would take it from the whole machine.
  std::error_code ignored;
  if (std::filesystem::is_other(path_, ignored) || path_.parent_path() == "/dev") {
    throw Error("cannot write {}: it is a device or a pipe; name a file", path_.string());
  }
  partial_ += kPartialSuffix;
  remove_file(partial_);  // With O_EXCL, so that a link under that name is never written through.
  descriptor_ = open_file(partial_, O_WRONLY | O_CREAT | O_EXCL, "create");
}

AtomicFile::~AtomicFile() {
  if (!committed_) ::unlink(partial_.c_str());
}

void AtomicFile::write_at(uint64_t offset, Bytes bytes) const {
  write_all(descriptor_, path_, offset, bytes);
  if (bytes.size() < kEarlyWritebackBytes) return;
  // Only a hint: the disk starts on these pages now, so that commit() has little left to wait for.
  // Whole pages, since the next write shares the last one.
  const uint64_t start = (offset + kPageBytes - 1) / kPageBytes * kPageBytes;
  const uint64_t end = (offset + bytes.size()) / kPageBytes * kPageBytes;
  ::sync_file_range(descriptor_.get(), static_cast<off_t>(start), static_cast<off_t>(end - start),
                    SYNC_FILE_RANGE_WRITE);
}

void AtomicFile::commit() {
  if (is_bucket_url(path_)) {
    BucketClient::shared()->ask("put", path_, {partial_});
    return;
  }
  if (::fsync(descriptor_.get()) != 0) fail("write", path_);
  // Where no lock keeps a second writer out, that one may have begun its own file under this name.
  struct stat own {};
  struct stat named {};
  if (::fstat(descriptor_.get(), &own) == 0 && ::lstat(partial_.c_str(), &named) == 0 &&
      own.st_ino != named.st_ino) {
    partial_.clear();
    throw Error("another process has begun to write {}, so this one stops", path_.string());
  }
  if (::close(descriptor_.release()) != 0) fail("write", path_);
  move_file(partial_, path_);
  committed_ = true;
}

MappedFile::MappedFile(Path path, size_t bytes) : path_(std::move(path)), bytes_(bytes) {
  remove_file(path_);
  const Descriptor file = open_file(path_, O_RDWR | O_CREAT | O_EXCL, "create");
  // On a full disk, a store to a page without space of its own would raise SIGBUS.
  int code = EINTR;
  while (code == EINTR) code = ::posix_fallocate(file.get(), 0, static_cast<off_t>(bytes));
  memory_ = code != 0 ? MAP_FAILED
                      : ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory_ == MAP_FAILED) {
    const int reason = code != 0 ? code : errno;
    ::unlink(path_.c_str());
    fail(code != 0 ? "write" : "map", path_, reason);
  }
  ::madvise(memory_, bytes, MADV_DONTFORK);
}

MappedFile::~MappedFile() {
  ::munmap(memory_, bytes_);
  if (!kept_) ::unlink(path_.c_str());
}

FileLock::FileLock(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

FileLock::~FileLock() {
  if (descriptor_.get() >= 0) HeldLocks::instance().close(descriptor_);
}

std::optional<FileLock> FileLock::acquire(const Path& path, double seconds) {
  using std::chrono::steady_clock;
  FileLock lock(HeldLocks::instance().open(path, O_RDWR | O_CREAT | O_NOFOLLOW));
  const auto deadline = steady_clock::now() + std::chrono::duration<double>(seconds);
  while (const int code = try_to_lock(lock.descriptor_)) {
    if (code != EWOULDBLOCK && code != EINTR) fail("lock", path, code);
    if (steady_clock::now() >= deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return lock;
}

void FileLock::write(const Path& path, Bytes bytes) const {
  write_all(descriptor_, path, 0, bytes);
  // Makes the write visible to other machines.
  if (::fsync(descriptor_.get()) != 0) fail("write", path);
}

void throw_file_error(std::string_view action, const Path& path, int code) {
  const std::string reason = std::generic_category().message(code);
  if (code == ENOSPC || code == EDQUOT) {
    throw DiskFull("cannot {} {}: the disk is full: {}", action, path.string(), reason);
  }
  throw Error("cannot {} {}: {}", action, path.string(), reason);
}

void refuse_url(const Path& path) {
  if (is_bucket_url(path)) return;
  for (Path prefix = path; prefix.has_relative_path(); prefix = prefix.parent_path()) {
    if (prefix.native().ends_with(':') && !is_folder(prefix)) {
      throw Error("{}// begins a URL; name a place on a disk, or start with s3:// or gs://",
                  prefix.filename().string());
    }
  }
}

uint64_t free_bytes(const Path& path) {
  std::error_code unknown;
  const std::filesystem::space_info space = std::filesystem::space(path, unknown);
  return unknown || space.capacity == 0 ? UINT64_MAX : space.available;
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
  if (is_bucket_url(path)) {
    BucketClient::shared()->ask("remove", path);
  } else if (::unlink(path.c_str()) != 0 && errno != ENOENT) {
    fail("remove", path);
  }
}

void sync_parent(const Path& path) {
  const Path parent = path.has_parent_path() ? path.parent_path() : ".";
  const Descriptor folder = open_file(parent, O_RDONLY | O_DIRECTORY, "open");
  // EINVAL: this file system has no way to sync a folder.
  if (::fsync(folder.get()) != 0 && errno != EINVAL) fail("sync", parent);
}

void make_folders(const Path& path) {
  if (is_bucket_url(path)) return;  // A bucket has names only.
  refuse_url(path);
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

void move_file(const Path& from, const Path& to) {
  struct stat moved {};
  struct stat there {};
  if (::lstat(from.c_str(), &moved) != 0) fail("create", to);
  if (::rename(from.c_str(), to.c_str()) != 0) {
    // NFS repeats a request whose answer was lost, and the repeat fails.
    const int code = errno;
    if (::lstat(to.c_str(), &there) != 0 || there.st_ino != moved.st_ino) fail("create", to, code);
  }
  sync_parent(to);
}

std::optional<uint64_t> size_of_file(const Path& path) {
  if (is_bucket_url(path)) {
    const std::optional<BucketEntry> found = find_in_bucket(path);
    return found && !found->is_folder ? std::optional(found->bytes) : std::nullopt;
  }
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(path, error);
  return error ? std::nullopt : std::optional(bytes);
}

bool path_exists(const Path& path) {
  if (is_bucket_url(path)) return find_in_bucket(path).has_value();
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool is_folder(const Path& path) {
  if (is_bucket_url(path)) return find_in_bucket(path).value_or(BucketEntry{}).is_folder;
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

std::vector<std::string> list_folder(const Path& path) {
  if (is_bucket_url(path)) return BucketClient::shared()->ask("list", path);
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
