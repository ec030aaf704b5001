// All access to a run's files, but for LMDB's own writes. Every error names the file and the
// system's reason. What is read, listed, removed or an AtomicFile may also be in a bucket.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace trainback {

using Path = std::filesystem::path;

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return number_; }
  int release();

 private:
  int number_;
};

// A regular file, open for reading by any number of threads.
class InputFile {
 public:
  explicit InputFile(Path path);

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }  // When it was opened.

  // Returns how much was read, which is less than asked for only at the end of the file.
  size_t read_at(uint64_t offset, std::span<std::byte> into) const;

 private:
  Path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// A file that appears under its name whole and durable, or not at all. Whatever had that name
// stays until commit() replaces it.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  ~AtomicFile();

  void write(Bytes bytes) { write_at(reserve(bytes.size()), bytes); }
  uint64_t size() const { return size_; }
  void commit();

  // Extends the file by a range that any thread may fill in later, and returns the range's offset.
  uint64_t reserve(uint64_t bytes) { return std::exchange(size_, size_ + bytes); }
  void write_at(uint64_t offset, Bytes bytes) const;

  // The file's path until commit(), for a library that opens files by itself.
  const Path& partial_path() const { return partial_; }

  // Ends the file's name until commit(), and so after a crash.
  static constexpr std::string_view kPartialSuffix = ".partial";

 private:
  Path path_;
  Path partial_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
  bool committed_ = false;
};

// A new file of zeros that is written through memory, and removed with this object. What is written
// outlives the process, but may not outlive the machine. A forked child does not have the memory.
class MappedFile {
 public:
  MappedFile(Path path, size_t bytes);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  void* data() const { return memory_; }
  void keep_file() { kept_ = true; }

 private:
  bool kept_ = false;
  Path path_;
  size_t bytes_;
  void* memory_;
};

// An advisory lock that ends with this object or with the process. A forked child does not hold it.
// On a file system without locks it is always granted.
class FileLock {
 public:
  // Returns nothing if another process still holds the lock after `seconds`. Creates the file.
  static std::optional<FileLock> acquire(const Path& path, double seconds);

  FileLock(FileLock&& other) noexcept = default;
  FileLock& operator=(FileLock&& other) noexcept = delete;
  ~FileLock();

  // Replaces the start of the file, durably.
  void write(const Path& path, Bytes bytes) const;

 private:
  explicit FileLock(Descriptor descriptor);

  Descriptor descriptor_;
};

// Throws an Error such as "cannot write a/b: ..." for an errno value.
[[noreturn]] void throw_file_error(std::string_view action, const Path& path, int code);

// Throws for a URL that is no bucket's, such as az://a/run, which would become a folder "az:".
void refuse_url(const Path& path);

// The free space on the disk of `path`, or the largest uint64_t if that is unknown.
uint64_t free_bytes(const Path& path);

std::string read_text(const Path& path, uint64_t max_bytes);
void write_file(const Path& path, Bytes bytes);    // Atomically.
void remove_file(const Path& path);                // Succeeds if there is none.
void sync_parent(const Path& path);                // Makes creating or removing `path` durable.
void make_folders(const Path& path);               // Durably, with its parents.
void move_file(const Path& from, const Path& to);  // Durably, within one folder.
std::optional<uint64_t> size_of_file(const Path& path);  // Nothing if there is no such file.
bool path_exists(const Path& path);
bool is_folder(const Path& path);
std::vector<std::string> list_folder(const Path& path);  // Sorted. Empty if there is no folder.

}  // namespace trainback
