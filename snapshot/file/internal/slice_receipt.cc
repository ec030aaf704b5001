#include "snapshot/file/internal/slice_receipt.h"

#include <map>

#include "base/packer.h"
#include "snapshot/state/digest.h"

namespace trainback::internal {
namespace {

constexpr const char* kComplaint =
    "the processes do not understand each other; start one trainback on all";

template <class T>
void add_list(Packer& packer, const std::vector<T>& values) {
  packer.add_bytes(std::as_bytes(std::span(values)));
}

template <class T>
std::vector<T> take_list(Unpacker& packed) {
  std::vector<T> values;
  for (Unpacker list(packed.take_bytes(), kComplaint); !list.empty();) {
    values.push_back(list.take<T>());
  }
  return values;
}

struct Collected {
  std::vector<Grid::Cell> cells;
  std::vector<Hash128> hashes;
};

std::map<std::string, Collected> collect(const std::vector<Buffer>& receipts, Manifest& manifest) {
  const bool summed = manifest.is_summed();
  std::map<std::string, Collected> entries;
  for (const Buffer& receipt : receipts) {
    Unpacker packed(receipt, kComplaint);
    const auto file = static_cast<uint32_t>(manifest.slice_files.size());
    manifest.slice_files.push_back({packed.take<uint32_t>(), packed.take<Hash128>()});
    for (const int64_t step : take_list<int64_t>(packed)) manifest.slice_bases.insert(step);
    while (!packed.empty()) {
      Collected& entry = entries[packed.take_text()];
      entry.cells.push_back({{take_list<int64_t>(packed), take_list<int64_t>(packed)}, file});
      const std::vector<Hash128> hashes = take_list<Hash128>(packed);
      if (summed && !entry.hashes.empty()) {
        entry.hashes.front().low += hashes.at(0).low;
      } else {
        entry.hashes = hashes;
      }
    }
  }
  return entries;
}

}  // namespace

Buffer SliceReceipt::packed() const {
  Packer packer;
  packer.add(file.rank);
  packer.add(file.contents);
  add_list(packer, bases);
  for (const Slice& slice : slices) {
    packer.add_text(slice.path);
    add_list(packer, slice.box.offset);
    add_list(packer, slice.box.shape);
    add_list(packer, slice.hashes);
  }
  return std::move(packer.bytes);
}

void enter_slices(const std::vector<Buffer>& receipts, const State& state, Manifest& manifest) {
  const bool summed = manifest.is_summed();
  std::map<std::string, Collected> collected = collect(receipts, manifest);
  std::map<Grid, std::shared_ptr<const Grid>> grids;
  for (StoredEntry& stored : manifest.entries) {
    if (!state.at(stored.path).remote || stored.bytes == 0) continue;
    const Collected slices = std::move(collected[stored.path]);
    collected.erase(stored.path);
    const Grid grid = Grid::of(stored.path, stored.entry.shape, slices.cells);
    if (!summed && slices.cells.size() > 1) {
      throw Error("{} is in slices, and the state's digest is not summed", stored.path);
    }
    std::shared_ptr<const Grid>& shared = grids[grid];
    if (!shared) shared = std::make_shared<const Grid>(grid);
    stored.grid = shared;
    stored.chunks.clear();
    stored.hashes = slices.hashes;
  }
  if (!collected.empty() || manifest.slice_bases.size() > kMaxBases) {
    throw Error("the processes do not agree on what state {} holds", manifest.summary.step);
  }
}

}  // namespace trainback::internal
