// Arrays that several processes hold in slices, and entries whose values are not in this process.
#pragma once

#include "base/hash.h"
#include "snapshot/state/state.h"

namespace trainback {

// A block of an array: in each dimension, `shape` indices from `offset` on.
struct Box {
  Shape offset;
  Shape shape;

  static Box whole(const Shape& shape) { return {Shape(shape.size()), shape}; }
  bool lies_within(const Shape& array) const;
  bool operator==(const Box&) const = default;
};

std::string describe(const Box& box);  // [4:8, 0:16]

// The elements that two boxes of one array share, as runs that are contiguous in both. Positions
// count each box's own elements in row-major order, and ascend from run to run.
class Overlap {
 public:
  struct Run {
    int64_t in_first;
    int64_t in_second;
    int64_t length;
  };

  Overlap(const Box& first, const Box& second);

  // Visits the runs, cut to the positions of the first box from `begin` up to `end`.
  void for_each_run(int64_t begin, int64_t end, const std::function<void(const Run&)>& visit) const;

 private:
  struct Axis {
    int64_t size;
    int64_t first_stride;
    int64_t second_stride;
  };

  Run run(int64_t number) const;

  std::vector<Axis> axes_;  // Those that lead from run to run, the fastest first.
  Run start_{0, 0, 1};
  int64_t runs_ = 1;
};

// Where an entry's values are when they are not in memory: in files, or in other processes.
class RemoteValues {
 public:
  struct Origin {
    std::string file;
    std::string path;  // Of the entry in it.
  };

  virtual ~RemoteValues() = default;

  // Fills `into` with that block, in row-major order.
  virtual void read(const Box& box, std::span<std::byte> into) const = 0;
  // As entry_hashes() gives them. Empty if that takes reading the values.
  virtual std::vector<Hash128> hashes(bool summed) const = 0;
  // The snapshot from which another process can read the same values, if there is one.
  virtual std::optional<Origin> origin() const { return std::nullopt; }
};

uint64_t size_in_bytes(const Entry& entry);  // Wherever its values are.

bool has_remote_values(const State& state);

// That block of any entry, as a plain entry with an owner.
Entry read_block(const Entry& entry, const Box& box);

// The entry with its values in memory. It is the entry itself unless they are remote.
Entry in_memory(const Entry& entry);

}  // namespace trainback
