#include "snapshot/file/slice_writer.h"

#include "base/parallel.h"
#include "snapshot/file/internal/chunk_writer.h"
#include "snapshot/file/internal/slice_receipt.h"
#include "snapshot/state/digest.h"

namespace trainback {

Path SliceOrder::file_of(uint32_t rank) const {
  return internal::slice_file_path(snapshot, layout.first_slice_file.value_or(0), rank);
}

std::vector<std::vector<Hash128>> slice_hashes(const std::vector<OwnSlice>& slices, bool summed) {
  uint64_t bytes = 0;
  for (const OwnSlice& slice : slices) bytes += slice.values.bytes.size();
  std::vector<std::vector<Hash128>> hashes(slices.size());
  run_in_parallel(slices.size(), threads_for(bytes), [&](size_t i, size_t) {
    const Entry& values = slices[i].values;
    if (summed) {
      hashes[i] = {hash_of_sum(
          element_sum(values.dtype, slices[i].whole, slices[i].box(), 0, values.bytes))};
    } else {
      for_each_chunk(values.bytes,
                     [&](Bytes raw) { hashes[i].push_back(value_hash(values.dtype, raw)); });
    }
  });
  return hashes;
}

Buffer write_slice_file(const SliceOrder& order, uint32_t rank,
                        const std::vector<OwnSlice>& slices) {
  State state;
  for (const OwnSlice& slice : slices) {
    const Entry& values = slice.values;
    state.add(internal::slice_name(slice.path, slice.box()),
              {values.dtype, values.shape, values.bytes});
  }
  internal::Manifest manifest{.summary = {.step = order.step}};
  for (const auto& [name, entry] : state.entries()) {
    manifest.entries.push_back(internal::planned_entry(name, entry));
  }
  const SnapshotLayout layout{.previous = order.layout.previous, .barred = order.layout.barred};
  const internal::Bases bases(order.snapshot.parent_path(), layout, rank, manifest, state);
  internal::ContainerWriter container(order.file_of(rank), internal::kSliceFile, 2);
  internal::write_chunks(state, manifest.entries, 0, bases, container.file());
  internal::commit(manifest, container);

  internal::SliceReceipt receipt{{rank, manifest.contents()}, manifest.summary.bases};
  auto hashes = slice_hashes(slices, order.summed);
  for (size_t i = 0; i < slices.size(); ++i) {
    receipt.slices.push_back({slices[i].path, slices[i].box(), std::move(hashes[i])});
  }
  return receipt.packed();
}

}  // namespace trainback
