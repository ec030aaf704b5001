#include "snapshot/run/bookmark.h"

#include "base/error.h"
#include "snapshot/file/internal/manifest.h"
#include "snapshot/run/internal/run_layout.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

// The entries of a bookmark's file. See docs/format.md.
constexpr const char* kSnapshotHashEntry = "snapshot";
constexpr const char* kKeptEntry = "kept";
constexpr std::string_view kChangedPrefix = "changed/";

std::vector<uint64_t> hash_of_contents(const internal::Manifest& manifest) {
  const Hash128 hash = manifest.contents();
  return {hash.high, hash.low};
}

bool is_stored_as(const Entry& entry, const internal::StoredEntry& stored, bool summed) {
  if (entry.dtype != stored.entry.dtype || entry.shape != stored.entry.shape ||
      entry.incidental != stored.entry.incidental || entry.sharded != stored.entry.sharded) {
    return false;
  }
  if (entry.remote || stored.grid) {
    std::vector<Hash128> hashes = stored.hashes;
    for (size_t i = 0; !summed && i < stored.chunks.size(); ++i) {
      hashes.push_back(stored.chunks[i].value_hash);
    }
    return entry_hashes(entry, summed) == hashes;
  }
  for (size_t i = 0; i < stored.chunks.size(); ++i) {
    if (hash128(chunk_of(entry.bytes, i)) != stored.chunks[i].hash) return false;
  }
  return true;
}

internal::Manifest manifest_at(const RunFolder& run, int64_t step) {
  return internal::read_manifest(InputFile(run.snapshot_file(step)));
}

}  // namespace

Snapshot make_bookmark(const RunFolder& run, int64_t step, const State& state) {
  const internal::Manifest manifest = manifest_at(run, step);
  const bool summed = manifest.is_summed();
  State::Entries changed = state.entries();
  std::vector<uint8_t> kept;
  for (const internal::StoredEntry& stored : manifest.entries) {
    const auto found = changed.find(stored.path);
    const bool is_kept = found != changed.end() && is_stored_as(found->second, stored, summed);
    if (is_kept) changed.erase(found);
    kept.push_back(is_kept ? 1 : 0);
  }
  Snapshot bookmark{.step = step};
  bookmark.state.put(kSnapshotHashEntry, hash_of_contents(manifest));
  bookmark.state.put(kKeptEntry, std::move(kept));
  for (const auto& [path, entry] : changed) {
    bookmark.state.add(std::string(kChangedPrefix) + path, entry);
  }
  return bookmark;
}

std::optional<State> read_bookmark(const RunFolder& run, int64_t step, const State& snapshot,
                                   const Notify& notify) try {
  const Path file = run.path() / internal::kBookmarkName;
  if (!path_exists(file) || read_snapshot_summary(file).step != step) return std::nullopt;
  const State stored =
      (has_remote_values(snapshot) ? check_and_open_snapshot(file) : read_snapshot(file)).state;
  if (stored.vector<uint64_t>(kSnapshotHashEntry) != hash_of_contents(manifest_at(run, step))) {
    return std::nullopt;
  }
  std::vector<uint8_t> kept(snapshot.entries().size());
  stored.read_into(kKeptEntry, std::span(kept), {std::ssize(kept)});
  State whole;
  for (size_t number = 0; const auto& [path, entry] : snapshot.entries()) {
    if (kept[number++] != 0) whole.add(path, entry);
  }
  for (const auto& [path, entry] : stored.entries()) {
    if (path.starts_with(kChangedPrefix)) whole.add(path.substr(kChangedPrefix.size()), entry);
  }
  return whole;
} catch (const Error& error) {
  notify(fmt::format("{}; going on from snapshot {} without its bookmark", error.what(), step));
  return std::nullopt;
}

}  // namespace trainback
