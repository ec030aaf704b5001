// One record on its way through the pipeline: first as a reference, then as decoded fields.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/hash.h"
#include "snapshot/state/dtype.h"
#include "snapshot/state/failure.h"

namespace trainback {

// Where a record is. This is all that the cursor keeps of it.
struct RecordPlace {
  uint32_t file = 0;  // Among the source's files.
  int64_t index = 0;
  int64_t offset = 0;
};

inline constexpr uint64_t kMaxRecordBytes = uint64_t{1} << 30;
inline constexpr size_t kMaxFields = 4096;

// Thrown by a source or a stage about one record. It fails the step that consumes the record.
class BadRecord : public std::runtime_error {
 public:
  // The message becomes "PROBLEM: expected EXPECTED, got ACTUAL".
  BadRecord(FailureKind kind, std::string_view problem, std::string expected, std::string actual);

  Failure failure(std::string where) const;
  bool is_about_file() const { return about_file_; }

 protected:
  bool about_file_ = false;

 private:
  FailureKind kind_;
  std::string expected_;
  std::string actual_;
};

// A file that is whole, but holds what we do not read, or not what the run file says.
class UnusableFile : public BadRecord {
 public:
  UnusableFile(std::string_view problem, std::string expected, std::string actual)
      : BadRecord(FailureKind::kData, problem, std::move(expected), std::move(actual)) {
    about_file_ = true;
  }
};

// Throws a BadRecord of the kind "data".
[[noreturn]] void refuse_record(std::string_view problem, std::string expected, std::string actual);
void require_record_size(uint64_t bytes);
void require_whole(std::string_view what, uint64_t expected_bytes, uint64_t actual_bytes);

// The start of some text from a file, in quotes.
std::string excerpt(std::string_view text);

// For the end of a message about text that matches nothing: why it may differ from how it looks.
std::string_view encoding_hint(std::string_view text);

struct RecordRef {
  RecordPlace place;
  Buffer bytes;  // For its source to parse. Empty after a restore, until they are needed.
  std::unique_ptr<BadRecord> damage;  // Why it could not be read.
  bool by_value = false;              // A stage made it: `bytes` are packed fields, and are saved.

  bool fetched() const { return !bytes.empty() || damage; }
  uint64_t hash() const { return hash64(damage ? bytes_of(damage->what()) : Bytes(bytes)); }
};

class Field {
 public:
  std::string name;
  DType dtype = DType::kUInt8;
  Shape shape;
  Bytes bytes;  // At any alignment.
  // Byte strings, which a stage has to decode, and how many. `bytes` is the last of them.
  std::optional<int64_t> strings;
  int64_t padding = 0;  // How many of its last values the loss leaves out.
  // For text that its source has tried to read as a number: gives the cause, if it sees one.
  std::string_view (*why_no_number)(std::string_view text) = nullptr;

  // Makes the field `count` new values, and returns them to be filled in. The old ones stay
  // readable until the next call. The shape is the caller's to set.
  template <class T>
  std::span<T> rewrite(size_t count) {
    return {reinterpret_cast<T*>(rewrite(dtype_of<T>(), count).data()), count};
  }
  std::span<std::byte> rewrite(DType new_dtype, size_t count);

  size_t count() const { return bytes.size() / size_of(dtype); }
  void require_numbers() const;
  void require_one_string() const;
  void set_string(Bytes string);
  void set_integer(int64_t value);

 private:
  Buffer storage_;
  Buffer spare_;
};

// Reused from record to record, so that decoding stops allocating once it has seen the largest.
class Record {
 public:
  void clear() { used_ = 0; }

  // An empty field, which replaces any of that name. References to the others do not outlive this.
  Field& add(std::string_view name);

  Field& at(std::string_view name);  // Throws BadRecord if there is none.

  std::span<Field> fields() { return {fields_.data(), used_}; }

 private:
  std::vector<Field> fields_;
  size_t used_ = 0;
};

}  // namespace trainback
