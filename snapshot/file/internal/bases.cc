#include "snapshot/file/internal/bases.h"

#include <algorithm>

#include "base/error.h"
#include "snapshot/state/digest.h"

namespace trainback::internal {
namespace {

// Snapshots that stand alone are safer, so smaller states give that up only for a large gain.
constexpr uint64_t kLargeState = uint64_t{16} << 20;
constexpr uint64_t kTinyState = uint64_t{256} << 10;
// A smaller entry could tie a snapshot to another for the sake of a few bytes.
constexpr size_t kSmallestShared = 4096;
// Differences grow with the distance from their base.
constexpr uint16_t kMaxDifferences = 7;

}  // namespace

Bases::Bases(const Path& folder, const SnapshotLayout& layout, std::optional<uint32_t> rank,
             const Manifest& planned, const State& state)
    : unchanged_(layout.unchanged), large_(state.size_bytes() >= kLargeState) {
  const int64_t previous = layout.previous.value_or(planned.summary.step);
  if (state.size_bytes() < kTinyState || previous >= planned.summary.step) return;
  if (!open(folder, previous, rank)) return;
  previous_ = snapshots_.at(previous).manifest();
  if (!large_ && !mostly_unchanged(planned, state)) {
    snapshots_.clear();
    return;
  }
  for (const int64_t step : previous_.summary.bases) {
    if (step != layout.barred) open(folder, step, rank);
  }
  if (snapshots_.size() > kMaxBases) drop_least_used();
}

bool Bases::open(const Path& folder, int64_t step, std::optional<uint32_t> rank) {
  try {
    StoredSnapshot opened(folder / snapshot_name(step));
    if (rank) opened = opened.slice_file(*rank);
    if (opened.manifest().summary.step != step) return false;
    snapshots_.emplace(step, std::move(opened));
    return true;
  } catch (const Error&) {
    return false;  // The new snapshot does without this base. A later read reports the damage.
  }
}

void Bases::drop_least_used() {
  std::map<int64_t, uint64_t> use;
  for (const auto& [step, snapshot] : snapshots_) use[step] = 0;
  for (const StoredEntry& entry : previous_.entries) {
    for (const StoredChunk& chunk : entry.chunks) {
      use[chunk.base == kNoBase ? previous_.summary.step : chunk.base] +=
          entry.bytes / entry.chunks.size();
    }
  }
  snapshots_.erase(
      std::ranges::min_element(use, {}, [](const auto& item) { return item.second; })->first);
}

bool Bases::mostly_unchanged(const Manifest& planned, const State& state) const {
  uint64_t unchanged = 0;
  for (const StoredEntry& entry : planned.entries) {
    const StoredEntry* before = entry.grid ? nullptr : previous_.find_like(entry);
    const bool is_known = unchanged_.contains(entry.path);
    for (size_t i = 0; before != nullptr && i < before->chunks.size(); ++i) {
      const Bytes raw = chunk_of(state.at(entry.path).bytes, i);
      if (is_known || hash128(raw) == before->chunks[i].hash) unchanged += raw.size();
    }
  }
  return 2 * unchanged >= state.size_bytes();
}

std::optional<Bases::Candidate> Bases::find(const StoredEntry& entry, size_t number) const {
  const StoredEntry* before = previous_.find_like(entry);
  if (before == nullptr) return std::nullopt;
  const StoredChunk& latest = before->chunks[number];
  const auto holder =
      snapshots_.find(latest.base == kNoBase ? previous_.summary.step : latest.base);
  if (holder == snapshots_.end()) return std::nullopt;
  const StoredChunk* base = holder->second.base_for(entry, number);
  if (base == nullptr) return std::nullopt;
  return Candidate{&holder->second, base, &latest};
}

bool Bases::share_unread(const StoredEntry& entry, size_t number, StoredChunk& chunk) const {
  if (entry.bytes < kSmallestShared || !unchanged_.contains(entry.path)) return false;
  const auto candidate = find(entry, number);
  if (!candidate || candidate->base->hash != candidate->latest->hash) return false;
  chunk.hash = candidate->latest->hash;
  chunk.value_hash = candidate->latest->value_hash;
  chunk.base = candidate->snapshot->manifest().summary.step;
  return true;
}

bool Bases::load(const Candidate& candidate, DType dtype, size_t bytes, ChunkScratch& scratch) {
  scratch.base.resize(bytes);
  try {
    candidate.snapshot->decode(*candidate.base, dtype, {}, scratch, scratch.base);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool Bases::favours_differences(const StoredEntry& entry, Bytes values,
                                ChunkScratch& scratch) const {
  const DType dtype = entry.entry.dtype;
  if (!large_ || !float_layout(dtype) || entry.bytes < kSmallestShared) return false;
  if (unchanged_.contains(entry.path)) return false;
  if (entry.chunks.size() == 1) return true;  // encode() looks for itself.
  const size_t middle = (entry.chunks.size() - 1) / 2;
  const Bytes raw = chunk_of(values, middle);
  const auto candidate = find(entry, middle);
  return candidate && load(*candidate, dtype, raw.size(), scratch) &&
         scratch.codec.gains_from(dtype, raw, scratch.base);
}

Bytes Bases::encode(const StoredEntry& entry, size_t number, Bytes raw, bool try_differences,
                    ChunkScratch& scratch, StoredChunk& chunk) const {
  const DType dtype = entry.entry.dtype;
  const auto candidate = entry.bytes >= kSmallestShared ? find(entry, number) : std::nullopt;
  if (!candidate) return scratch.codec.encode(dtype, raw);
  const int64_t step = candidate->snapshot->manifest().summary.step;

  if (candidate->base->hash == chunk.hash) {
    try {
      candidate->snapshot->read_stored(*candidate->base, scratch.stored);
      chunk.base = step;
      return {};
    } catch (const Error&) {
      return scratch.codec.encode(dtype, raw);
    }
  }
  // A chunk that has stopped changing is stored whole, so that later snapshots can share it.
  if (try_differences && candidate->latest->hash != chunk.hash &&
      candidate->latest->differences < kMaxDifferences &&
      load(*candidate, dtype, raw.size(), scratch) &&
      scratch.codec.gains_from(dtype, raw, scratch.base)) {
    chunk.base = step;
    chunk.differences = candidate->latest->differences + 1;
    return scratch.codec.encode(dtype, raw, scratch.base);
  }
  return scratch.codec.encode(dtype, raw);
}

}  // namespace trainback::internal
