#include "snapshot/journal/internal/lmdb_writer.h"

#include <lmdb.h>

#include "base/error.h"

namespace trainback::internal {
namespace {

constexpr unsigned kMaxDatabases = 2;
constexpr size_t kMapSlack = size_t{16} << 20;

// Big-endian, since LMDB sorts keys as bytes.
uint64_t key_of(int64_t step) { return __builtin_bswap64(step); }

}  // namespace

LmdbWriter::LmdbWriter(const Path& path, size_t bytes)
    : path_(path), environment_(nullptr, mdb_env_close), transaction_(nullptr, mdb_txn_abort) {
  MDB_env* environment = nullptr;
  check(mdb_env_create(&environment));
  environment_.reset(environment);
  check(mdb_env_set_maxdbs(environment, kMaxDatabases));
  // Room to copy every page once, so that the map cannot fill up.
  const uint64_t room = 2 * size_of_file(path).value_or(0) + 4 * bytes;
  check(mdb_env_set_mapsize(environment, (room / kMapSlack + 2) * kMapSlack));
  check(mdb_env_open(environment, path.c_str(), MDB_NOSUBDIR | MDB_NOLOCK, 0666));
  MDB_txn* transaction = nullptr;
  check(mdb_txn_begin(environment, nullptr, 0, &transaction));
  transaction_.reset(transaction);
}

void LmdbWriter::check(int code) const {
  if (code < 0) throw Error("cannot write {}: {}", path_.string(), mdb_strerror(code));
  if (code > 0) throw_file_error("write", path_, code);
}

unsigned LmdbWriter::handle_of(const char* database) {
  MDB_dbi handle = 0;
  check(mdb_dbi_open(transaction_.get(), database, MDB_CREATE, &handle));
  return handle;
}

bool LmdbWriter::put(const char* database, int64_t step, Bytes value) {
  const MDB_dbi handle = handle_of(database);
  uint64_t key_bytes = key_of(step);
  MDB_val key{sizeof key_bytes, &key_bytes};
  const MDB_val wanted{value.size(), const_cast<std::byte*>(value.data())};
  // Appending fills each page before it starts the next.
  MDB_val data = wanted;
  int code = mdb_put(transaction_.get(), handle, &key, &data, MDB_APPEND);
  if (code != MDB_KEYEXIST) {
    check(code);
    return false;
  }
  code = mdb_get(transaction_.get(), handle, &key, &data);
  const bool taken = code != MDB_NOTFOUND;
  if (taken) check(code);
  if (taken && text_of({static_cast<std::byte*>(data.mv_data), data.mv_size}) == text_of(value)) {
    return false;
  }
  data = wanted;
  check(mdb_put(transaction_.get(), handle, &key, &data, 0));
  return taken;
}

void LmdbWriter::erase_from(const char* database, int64_t first) {
  MDB_cursor* cursor = nullptr;  // Closed with the transaction.
  check(mdb_cursor_open(transaction_.get(), handle_of(database), &cursor));
  while (true) {
    uint64_t key_bytes = key_of(first);
    MDB_val key{sizeof key_bytes, &key_bytes};
    MDB_val data{};
    const int code = mdb_cursor_get(cursor, &key, &data, MDB_SET_RANGE);
    if (code == MDB_NOTFOUND) break;
    check(code);
    check(mdb_cursor_del(cursor, 0));
  }
  mdb_cursor_close(cursor);
}

void LmdbWriter::commit() { check(mdb_txn_commit(transaction_.release())); }

}  // namespace trainback::internal
