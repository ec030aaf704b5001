#include "base/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.h"

namespace trainback {
namespace {

constexpr int kNotSupported = 524;  // The kernel's own ENOTSUPP, which Cray's DVS lets out.

struct Mount {
  Path point;
  std::string type;
  std::string source;
};

struct BucketDriver {
  std::string_view name;
  std::string_view scheme;
};
constexpr std::array<BucketDriver, 5> kBucketDrivers{{{"mountpoint-s3", "s3"},
                                                      {"s3fs", "s3"},
                                                      {"goofys", "s3"},
                                                      {"geesefs", "s3"},
                                                      {"gcsfuse", "gs"}}};

// The mount table writes a space as \040.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (; !text.empty(); text.remove_prefix(text.starts_with("\\040") ? 4 : 1)) {
    plain += text.starts_with("\\040") ? ' ' : text.front();
  }
  return plain;
}

Path within(const Path& path, const Path& folder) {
  const Path rest = path.lexically_relative(folder);
  return rest.empty() || *rest.begin() == ".." ? Path() : rest;
}

Mount mount_of(const Path& path) {
  Mount found;
  std::ifstream table("/proc/self/mounts");
  for (std::string line; std::getline(table, line);) {
    std::string source;
    std::string point;
    std::string type;
    std::istringstream(line) >> source >> point >> type;
    point = unescaped(point);
    if (point.size() >= found.point.native().size() && !within(path, point).empty()) {
      found = {point, type, source};
    }
  }
  return found;
}

// False only if the error says that the file system lacks the operation. Any other error will come
// up again in a real write, which reports it.
bool is_supported(bool succeeded) {
  constexpr std::array kLacking{ENOSYS, EOPNOTSUPP, kNotSupported, EPERM,
                                EINVAL, ENODEV,     EXDEV,         ESPIPE};
  return succeeded || std::ranges::count(kLacking, errno) == 0;
}

// Returns what the file system cannot do, or null.
const char* try_operations(const Path& first, const Path& second, FileSystem& found) {
  {
    const Descriptor file(::open(first.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (file.get() < 0) return nullptr;
    found.has_flock = ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 || !means_no_locks(errno);
    for (const off_t offset : {2, 0}) {
      if (!is_supported(::pwrite(file.get(), "..", 2, offset) >= 0)) return "write out of sequence";
    }
    void* memory = ::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (!is_supported(memory != MAP_FAILED)) return "write a file through memory";
    if (memory != MAP_FAILED) ::munmap(memory, 1);
  }
  return is_supported(::rename(first.c_str(), second.c_str()) == 0) ? nullptr : "rename a file";
}

}  // namespace

bool means_no_locks(int error) {
  return error == ENOLCK || error == ENOSYS || error == EOPNOTSUPP || error == kNotSupported;
}

void refuse_mounted_bucket(const Path& folder) {
  std::error_code unknown;
  const Path whole = std::filesystem::weakly_canonical(std::filesystem::absolute(folder), unknown);
  const Mount mount = mount_of(whole);
  for (const auto& [name, scheme] : kBucketDrivers) {
    if (mount.source != name && mount.type != fmt::format("fuse.{}", name)) continue;
    const Path bucket = mount.source == name ? "BUCKET" : mount.source;
    throw Error(
        "{} is in a bucket that {} has mounted, which cannot hold a run safely. Give the URL "
        "instead: {}://{}",
        folder.string(), name, scheme,
        (bucket / within(whole, mount.point)).lexically_normal().string());
  }
}

FileSystem examine_file_system(const Path& folder) {
  refuse_mounted_bucket(folder);
  const auto name = [&, number = std::random_device()()](char letter) {
    return folder /
           fmt::format("{}{:08x}{}{}", kProbePrefix, number, letter, AtomicFile::kPartialSuffix);
  };
  FileSystem found;
  const char* lacking = try_operations(name('a'), name('b'), found);
  const std::string reason = std::generic_category().message(errno);
  for (const char letter : {'a', 'b'}) ::unlink(name(letter).c_str());
  if (lacking == nullptr) return found;
  throw Error(
      "{} cannot hold a run, since its file system cannot {} ({}). If that is a mounted bucket, "
      "give its URL instead, such as s3://BUCKET/{} or gs://BUCKET/{}",
      folder.string(), lacking, reason, folder.filename().string(), folder.filename().string());
}

}  // namespace trainback
