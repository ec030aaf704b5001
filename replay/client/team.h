// The processes that share one run. A team only moves bytes: all arithmetic stays with the caller.
#pragma once

#include <span>
#include <vector>

#include "base/packer.h"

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

  // Called on the thread that writes snapshots. The leader gets the other processes' bytes, in rank
  // order.
  virtual std::vector<Buffer> gather_aside(Bytes own) = 0;
};

inline Unpacker unpack_message(Bytes message) {
  return {message, "the processes do not understand each other; start one trainback on all"};
}

}  // namespace trainback
