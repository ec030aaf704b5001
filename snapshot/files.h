// File access. Every error names the file and the system's reason.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "snapshot/bytes.h"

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

  void write(Bytes bytes);
  uint64_t size() const { return size_; }
  void commit();

  // What a crash before commit() leaves on the end of the name.
  static constexpr std::string_view kPartialSuffix = ".partial";

 private:
  Path path_;
  Path partial_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
  bool committed_ = false;
};

// An advisory lock that ends with this object or with the process. A forked child does not hold it.
class FileLock {
 public:
  enum class Mode { kShared, kExclusive };

  // Gives nothing if others still hold it after `seconds`. An exclusive lock creates the file.
  static std::optional<FileLock> acquire(const Path& path, Mode mode, double seconds);

  FileLock(FileLock&& other) noexcept = default;
  FileLock& operator=(FileLock&& other) noexcept = delete;
  ~FileLock();

 private:
  explicit FileLock(Descriptor descriptor);

  Descriptor descriptor_;
};

// Throws an Error such as "cannot write a/b: ..." for an errno value.
[[noreturn]] void throw_file_error(std::string_view action, const Path& path, int code);

std::string read_text(const Path& path, uint64_t max_bytes);
void write_file(const Path& path, Bytes bytes);  // Atomically.
void remove_file(const Path& path);              // Succeeds if there is none.
void make_folders(const Path& path);             // Durably, with its parents.
bool path_exists(const Path& path);
bool is_folder(const Path& path);
std::vector<std::string> list_folder(const Path& path);  // Sorted. Empty if there is no folder.

}  // namespace trainback
