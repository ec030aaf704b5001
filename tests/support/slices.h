// Writes a state as several processes would, all from this one.
#pragma once

#include <map>

#include "snapshot/file/slice_writer.h"
#include "snapshot/run/run_writer.h"
#include "snapshot/state/digest.h"

namespace trainback::testing {

// By rank. Each dimension is cut as torch.chunk() cuts, so the last slices may be short or absent.
inline std::map<uint32_t, Box> cut(const Shape& shape, const Shape& counts) {
  std::map<uint32_t, Box> boxes;
  for (int64_t rank = 0; rank < element_count(counts); ++rank) {
    Box box = Box::whole(shape);
    int64_t rest = rank;
    for (size_t i = std::min(counts.size(), shape.size()); i-- > 0; rest /= counts[i]) {
      const int64_t size = (shape[i] + counts[i] - 1) / counts[i];
      box.offset[i] = std::min(rest % counts[i] * size, shape[i]);
      box.shape[i] = std::min(size, shape[i] - box.offset[i]);
    }
    if (rest == 0 && element_count(box.shape) > 0) boxes[rank] = box;
  }
  return boxes;
}

struct SlicedState {
  struct Elsewhere final : RemoteValues {
    void read(const Box& /*box*/, std::span<std::byte> /*into*/) const override {
      throw Error("the process that commits a snapshot has read another's slices");
    }
    std::vector<Hash128> hashes(bool /*summed*/) const override { return {}; }
  };

  State outline;
  std::map<uint32_t, std::vector<OwnSlice>> slices;

  // Cuts the sharded entries.
  SlicedState(const State& state, const Shape& counts) {
    for (auto [path, entry] : state.entries()) {
      if (entry.sharded && !entry.bytes.empty()) {
        for (const auto& [rank, box] : cut(entry.shape, counts)) {
          slices[rank].push_back({path, entry.shape, box.offset, read_block(entry, box)});
        }
        entry.bytes = {};
        entry.remote = std::make_shared<const Elsewhere>();
      }
      outline.add(path, std::move(entry));
    }
  }

  Snapshot save(RunWriter& writer, int64_t step, std::optional<int64_t> previous = {}) const {
    const RunFolder& run = writer.folder();
    SnapshotLayout layout{.previous = previous, .first_slice_file = writer.free_part_number(step)};
    if (previous)
      layout.barred = base_to_bar(read_snapshot_summary(run.snapshot_file(*previous)).bases);
    return writer.add_snapshot({.step = step, .state = outline}, layout, [&] {
      std::vector<Buffer> receipts;
      receipts.reserve(slices.size());
      for (const auto& [rank, own] : slices) {
        receipts.push_back(
            write_slice_file({run.snapshot_file(step), step, true, layout}, rank, own));
      }
      return receipts;
    });
  }
};

}  // namespace trainback::testing
