// A state: everything that decides the future of a run, as typed arrays under paths such as
// "optimizer/m/hidden.weight". Knows paths, types and bytes; knows nothing of what they mean.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "snapshot/state/dtype.h"

namespace trainback {

// The bytes of an entry are hashed, compressed and checked in pieces of this size.
inline constexpr size_t kChunkBytes = size_t{1} << 20;
inline constexpr size_t kMaxRank = 32;

class RemoteValues;  // See slices.h.

struct Entry {
  DType dtype = DType::kUInt8;
  Shape shape;
  Bytes bytes;  // Row-major.
  // Keeps `bytes` alive and unchanged. Without one they are lent, until their owner's next step.
  std::shared_ptr<const void> owner;
  // Restored with the rest but left out of the digest, as it does not decide the future: a byte
  // offset that follows from a record's number, say.
  bool incidental = false;
  // Whether the client keeps it in slices across processes, and so reads it a slice at a time.
  bool sharded = false;
  // In place of `bytes`. Only a state of several processes, or one from open_snapshot(), has any.
  std::shared_ptr<const RemoteValues> remote;
};

// Copies that are still under way, as from a GPU. Each function waits for one, on any thread.
using PendingCopies = std::vector<std::function<void()>>;

class State {
 public:
  using Entries = std::map<std::string, Entry>;

  // Throws if the path is taken, or if the bytes do not fill the shape.
  Entry& add(const std::string& path, Entry entry);

  template <class T>
  Entry& lend(const std::string& path, std::span<const T> values, Shape shape) {
    return add(path, {dtype_of<T>(), std::move(shape), std::as_bytes(values)});
  }
  template <class T>
  Entry& put(const std::string& path, std::vector<T> values) {
    const auto size = static_cast<int64_t>(values.size());
    return put(path, std::move(values), {size});
  }
  template <class T>
  Entry& put(const std::string& path, std::vector<T> values, Shape shape) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return add(path, {dtype_of<T>(), std::move(shape), std::as_bytes(std::span(*owner)), owner});
  }
  template <class T>
  Entry& put_scalar(const std::string& path, T value) {
    return put(path, std::vector<T>{value}, {});
  }

  // The readers throw if the entry is missing, or has another type or shape.
  const Entry& at(const std::string& path) const;

  template <class T>
  void read_into(const std::string& path, std::span<T> values, const Shape& shape) const {
    copy_out(path, dtype_of<T>(), shape, std::as_writable_bytes(values));
  }
  template <class T>
  T scalar(const std::string& path) const {
    T value{};
    read_into(path, std::span(&value, 1), {});
    return value;
  }
  int64_t count(const std::string& path) const;  // A scalar that is safe to go on counting from.
  template <class T>
  std::vector<T> vector(const std::string& path) const {
    std::vector<T> values(at(path).bytes.size() / sizeof(T));
    read_into(path, std::span(values), {static_cast<int64_t>(values.size())});
    return values;
  }

  // Copies what was lent, so that the state outlives its source's next step.
  void own_all();

  uint64_t size_bytes() const;  // Of all the entries' values, remote or not.
  const Entries& entries() const { return entries_; }

 private:
  void copy_out(const std::string& path, DType dtype, const Shape& shape,
                std::span<std::byte> to) const;

  Entries entries_;
};

// The entries under `prefix`, which ends with "/". Their bytes are shared, not copied.
inline State subtree(const State& state, const std::string& prefix) {
  State part;
  for (auto at = state.entries().lower_bound(prefix);
       at != state.entries().end() && at->first.starts_with(prefix); ++at) {
    part.add(at->first.substr(prefix.size()), at->second);
  }
  return part;
}

inline void add_subtree(State& state, const std::string& prefix, const State& part) {
  for (const auto& [path, entry] : part.entries()) state.add(prefix + path, entry);
}

}  // namespace trainback
