#include "snapshot/internal/lmdb.h"

#include <lmdb.h>
#include <unistd.h>

#include <cerrno>

#include "snapshot/error.h"
#include "snapshot/hash.h"

namespace trainback::internal {
namespace {

constexpr double kLockSeconds = 60;
constexpr unsigned kMaxDatabases = 4;
constexpr size_t kMapSlack = size_t{16} << 20;

// Big-endian, since LMDB sorts keys as bytes.
uint64_t key_of(int64_t step) { return __builtin_bswap64(step); }

// Covers the step too, so that a value cannot pass for another step's.
uint64_t checksum(int64_t step, Bytes value) { return hash64(value) + step; }

}  // namespace

class LmdbTransaction::Cursor {
 public:
  Cursor(LmdbTransaction& owner, const char* database) : owner_(owner) {
    MDB_txn* transaction = owner.transaction_.get();
    MDB_dbi handle = 0;
    const int code = mdb_dbi_open(transaction, database, owner.writable_ ? MDB_CREATE : 0, &handle);
    if (code == MDB_NOTFOUND) return;  // Nothing was written to it yet.
    owner.check(code);
    owner.check(mdb_cursor_open(transaction, handle, &cursor_));
  }
  Cursor(const Cursor&) = delete;
  ~Cursor() { mdb_cursor_close(cursor_); }

  // Returns whether there is an entry where it went.
  bool move(MDB_cursor_op to, int64_t step = 0) {
    if (cursor_ == nullptr) return false;
    uint64_t wanted = key_of(step);
    MDB_val key{sizeof wanted, &wanted};
    const int code = mdb_cursor_get(cursor_, &key, &value_, to);
    if (code == MDB_NOTFOUND) return false;
    owner_.check(code);
    if (key.mv_size != sizeof wanted) owner_.check(MDB_CORRUPTED);
    step_ = static_cast<int64_t>(key_of(load<int64_t>(static_cast<std::byte*>(key.mv_data))));
    return true;
  }

  int64_t step() const { return step_; }

  Bytes value() const {
    const Bytes stored(static_cast<const std::byte*>(value_.mv_data), value_.mv_size);
    if (stored.size() >= sizeof(uint64_t) && stored.size() <= owner_.file_bytes_) {
      const Bytes value = stored.subspan(sizeof(uint64_t));
      if (load<uint64_t>(stored.data()) == checksum(step_, value)) return value;
    }
    throw Damage("{} is damaged at step {}", owner_.path_.string(), step_);
  }

  void put(int64_t step, Bytes value) {
    uint64_t key_bytes = key_of(step);
    Buffer stored;
    append(stored, checksum(step, value));
    append(stored, value);
    MDB_val key{sizeof key_bytes, &key_bytes};
    MDB_val data{stored.size(), stored.data()};
    // Appending fills each page before it starts the next.
    int code = mdb_cursor_put(cursor_, &key, &data, MDB_APPEND);
    if (code == MDB_KEYEXIST) code = mdb_cursor_put(cursor_, &key, &data, 0);
    owner_.check(code);
  }

  void erase() { owner_.check(mdb_cursor_del(cursor_, 0)); }

 private:
  LmdbTransaction& owner_;
  MDB_cursor* cursor_ = nullptr;
  MDB_val value_{};
  int64_t step_ = 0;
};

LmdbTransaction LmdbTransaction::for_reading(const Path& path) { return {path, false, 0}; }

LmdbTransaction LmdbTransaction::for_writing(const Path& path, size_t bytes) {
  return {path, true, bytes};
}

LmdbTransaction::LmdbTransaction(const Path& path, bool writable, size_t bytes)
    : path_(path),
      writable_(writable),
      lock_(FileLock::acquire(path, writable ? FileLock::Mode::kExclusive : FileLock::Mode::kShared,
                              kLockSeconds)),
      environment_(nullptr, mdb_env_close),
      transaction_(nullptr, mdb_txn_abort) {
  if (!lock_) throw Error("{} stays locked by another process", path.string());
  file_bytes_ = InputFile(path).size();
  if (file_bytes_ == 0 && !writable) throw Damage("{} is empty", path.string());

  MDB_env* environment = nullptr;
  check(mdb_env_create(&environment));
  environment_.reset(environment);
  check(mdb_env_set_maxdbs(environment, kMaxDatabases));
  // Room to copy every page once, so that the map cannot fill up.
  check(mdb_env_set_mapsize(environment,
                            (2 * file_bytes_ + 4 * bytes) / kMapSlack * kMapSlack + 2 * kMapSlack));
  check(mdb_env_open(environment, path.c_str(),
                     MDB_NOSUBDIR | MDB_NOLOCK | (writable ? 0 : MDB_RDONLY), 0666));
  if (file_bytes_ > 0) check_length();

  MDB_txn* transaction = nullptr;
  check(mdb_txn_begin(environment, nullptr, writable ? 0 : MDB_RDONLY, &transaction));
  transaction_.reset(transaction);
}

void LmdbTransaction::check(int code) const {
  if (code == MDB_SUCCESS) return;
  if (code < 0 || code == EINVAL) {
    throw Damage("{} is damaged: {}", path_.string(), mdb_strerror(code));
  }
  throw_file_error(writable_ ? "write" : "read", path_, code);
}

// LMDB opens a truncated file without complaint, and then dies of SIGBUS.
void LmdbTransaction::check_length() const {
  MDB_envinfo info{};
  MDB_stat status{};
  check(mdb_env_info(environment_.get(), &info));
  check(mdb_env_stat(environment_.get(), &status));
  if (status.ms_psize == 0 || info.me_last_pgno >= file_bytes_ / status.ms_psize) {
    throw Damage("{} is damaged: it is cut short", path_.string());
  }
}

void LmdbTransaction::scan(const char* database, int64_t first, int64_t end, const Visit& visit) {
  Cursor cursor(*this, database);
  for (bool found = cursor.move(MDB_SET_RANGE, first); found && cursor.step() < end;
       found = cursor.move(MDB_NEXT)) {
    visit(cursor.step(), cursor.value());
  }
}

std::optional<int64_t> LmdbTransaction::last_step(const char* database) {
  Cursor cursor(*this, database);
  if (!cursor.move(MDB_LAST)) return std::nullopt;
  cursor.value();  // Its checksum vouches for the key.
  return cursor.step();
}

bool LmdbTransaction::put(const char* database, int64_t step, Bytes value) {
  Cursor cursor(*this, database);
  const bool taken = cursor.move(MDB_SET_KEY, step);
  if (taken && text_of(cursor.value()) == text_of(value)) return false;
  cursor.put(step, value);
  return taken;
}

void LmdbTransaction::erase(const char* database, int64_t first, int64_t end) {
  Cursor cursor(*this, database);
  while (cursor.move(MDB_SET_RANGE, first) && cursor.step() < end) cursor.erase();
}

void LmdbTransaction::commit() {
  check(mdb_txn_commit(transaction_.release()));
  // LMDB may count pages at the end that it freed without ever writing. With them in the file, a
  // file shorter than its count is always a damaged one.
  MDB_envinfo info{};
  MDB_stat status{};
  mdb_filehandle_t file = -1;
  check(mdb_env_info(environment_.get(), &info));
  check(mdb_env_stat(environment_.get(), &status));
  check(mdb_env_get_fd(environment_.get(), &file));
  const uint64_t counted = (info.me_last_pgno + 1) * status.ms_psize;
  if (InputFile(path_).size() < counted && ::ftruncate(file, static_cast<off_t>(counted)) != 0) {
    check(errno);
  }
}

}  // namespace trainback::internal
