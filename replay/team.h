// The processes that share one run. A team only moves bytes: all arithmetic stays with the caller.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "snapshot/bytes.h"

namespace trainback {

class Team {
 public:
  struct Outgoing {
    int to;
    Bytes bytes;
  };
  struct Incoming {
    int from;
    std::span<std::byte> bytes;
  };

  virtual ~Team() = default;

  virtual int rank() const = 0;  // The leader's is 0.
  virtual int size() const = 0;

  // Each process makes these calls in the same order, on the thread that trains.
  virtual std::vector<Buffer> all_gather(Bytes own) = 0;
  virtual void broadcast(std::span<std::byte> bytes) = 0;  // From the leader.
  // Messages between two processes arrive in the order in which they are listed.
  virtual void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) = 0;

  // For the thread that writes snapshots. The leader gets the others' bytes, in order.
  virtual std::vector<Buffer> gather_aside(Bytes own) = 0;
};

// Puts values into a message for a team.
class Packer {
 public:
  template <class T>
  requires std::is_trivially_copyable_v<T>
  void add(const T& value) { append(bytes, std::as_bytes(std::span(&value, 1))); }
  void add_bytes(Bytes values) {
    add(values.size());
    append(bytes, values);
  }
  void add_text(std::string_view text) { add_bytes(bytes_of(text)); }

  Buffer bytes;
};

// Takes them out in the same order.
class Unpacker {
 public:
  explicit Unpacker(Bytes bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  template <class T>
  T take() {
    return load<T>(next(sizeof(T)).data());
  }
  Bytes take_bytes() { return next(take<size_t>()); }
  std::string take_text() { return std::string(text_of(take_bytes())); }

  // Fills `values` exactly.
  void take_into(std::span<std::byte> values);

 private:
  Bytes next(size_t count);

  Bytes rest_;
};

}  // namespace trainback
