// A snapshot's table of contents, and the names of its files.
#pragma once

#include <set>

#include "snapshot/file/internal/container.h"
#include "snapshot/file/internal/grid.h"
#include "snapshot/file/snapshot_file.h"

namespace trainback::internal {

inline constexpr FileKind kSnapshotFile{"TRBKSNAP", "snapshot"};
inline constexpr FileKind kPartFile{"TRBKPART", "part of a snapshot"};
inline constexpr FileKind kSliceFile{"TRBKSLCS", "slice file"};
inline constexpr size_t kMaxBases = 4;
inline constexpr int64_t kNoBase = -1;

// See schema/manifest.capnp.
struct StoredChunk {
  uint64_t offset = 0;
  uint32_t bytes = 0;
  Hash128 hash;
  uint64_t stored_hash = 0;
  Hash128 value_hash;
  int64_t base = kNoBase;
  uint16_t differences = 0;
  uint16_t part = 0;

  bool operator==(const StoredChunk&) const = default;
};

struct StoredEntry {
  std::string path;
  Entry entry;  // Without its bytes.
  size_t bytes = 0;
  std::vector<StoredChunk> chunks;
  std::shared_ptr<const Grid> grid;  // In place of chunks, if it is in slice files.
  std::vector<Hash128> hashes;       // As entry_hashes() gives them, if its chunks do not tell.
};

struct SliceFile {
  uint32_t rank = 0;
  Hash128 contents;
};

struct Manifest {
  Snapshot summary;
  std::vector<StoredEntry> entries;
  uint16_t more_parts = 0;
  std::vector<SliceFile> slice_files;
  uint32_t first_slice_file = 0;
  std::set<int64_t> slice_bases;

  bool is_summed() const;
  Hash128 digest() const;    // From the stored hashes.
  Hash128 contents() const;  // Unlike the digest, it covers incidental entries too.
  std::vector<int64_t> bases() const;
  uint64_t state_bytes() const;

  // The entry with that path, type and shape, or null. One in slice files counts as none.
  const StoredEntry* find_like(const StoredEntry& other) const;
};

// Both check that the chunks fill their file, which bounds every read. They throw Damage.
Manifest read_manifest(const InputFile& file, FileKind kind = kSnapshotFile);
void check_parts(const Path& snapshot, const Manifest& manifest);

void to_message(const Manifest& manifest, capnp::MessageBuilder& message);
void to_message(std::span<const StoredChunk> part, capnp::MessageBuilder& message);
std::vector<StoredChunk> part_from_message(capnp::MessageReader& message);

std::string snapshot_name(int64_t step);
Path part_path(const Path& snapshot, unsigned part);  // Part 0 is the snapshot's own file.
Path slice_file_path(const Path& snapshot, uint32_t first_slice_file, uint32_t rank);
std::string slice_name(const std::string& path, const Box& box);  // Its entry in a slice file.

}  // namespace trainback::internal
