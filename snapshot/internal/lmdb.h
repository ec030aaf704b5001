// One transaction on an LMDB file whose databases map a step to checksummed bytes.
//
// LMDB's own lock file is not used: readers write to it, it breaks when a process opens the file
// twice or forks, and it does not work across machines. Instead each transaction opens the file
// afresh under a file lock, shared for reading and exclusive for writing.
#pragma once

#include <functional>
#include <memory>

#include "snapshot/files.h"

struct MDB_env;
struct MDB_txn;

namespace trainback::internal {

class LmdbTransaction {
 public:
  using Visit = std::function<void(int64_t step, Bytes value)>;

  static LmdbTransaction for_reading(const Path& path);
  // `bytes` is about how much will be written.
  static LmdbTransaction for_writing(const Path& path, size_t bytes);

  // Visits the steps in [first, end) that are there, in order. Throws Damage at a wrong checksum.
  void scan(const char* database, int64_t first, int64_t end, const Visit& visit);
  std::optional<int64_t> last_step(const char* database);

  // Returns whether another value was there before.
  bool put(const char* database, int64_t step, Bytes value);
  void erase(const char* database, int64_t first, int64_t end);
  void commit();  // Durably.

 private:
  class Cursor;

  LmdbTransaction(const Path& path, bool writable, size_t bytes);
  void check(int code) const;
  void check_length() const;

  Path path_;
  bool writable_;
  uint64_t file_bytes_ = 0;
  std::optional<FileLock> lock_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_;
  std::unique_ptr<MDB_txn, void (*)(MDB_txn*)> transaction_;
};

}  // namespace trainback::internal
