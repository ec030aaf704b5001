// One writing transaction on an LMDB file whose named databases are keyed by step. The file must
// be sound (see LmdbReader::check_structure), and nobody else may be writing to it.
//
// LMDB's own lock file is not used: readers write to it, it breaks when a process opens the file
// twice or forks, and it does not work across machines.
#pragma once

#include <memory>

#include "base/files.h"

struct MDB_env;
struct MDB_txn;

namespace trainback::internal {

class LmdbWriter {
 public:
  // `bytes` is about how much will be written.
  LmdbWriter(const Path& path, size_t bytes);

  // Returns whether another value was there before.
  bool put(const char* database, int64_t step, Bytes value);
  void erase_from(const char* database, int64_t first);
  void commit();  // Durably.

 private:
  unsigned handle_of(const char* database);
  void check(int code) const;

  Path path_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_;
  std::unique_ptr<MDB_txn, void (*)(MDB_txn*)> transaction_;
};

}  // namespace trainback::internal
