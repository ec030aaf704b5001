#include "snapshot/file/snapshot_writer.h"

#include "base/error.h"
#include "snapshot/file/internal/chunk_writer.h"
#include "snapshot/file/internal/slice_receipt.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

using internal::Manifest;
using internal::StoredChunk;
using internal::StoredEntry;

// Lists the chunks, and gives each part an equal stretch of the state's bytes.
Manifest plan(const Snapshot& snapshot, unsigned parts) {
  if (parts - 1 > UINT16_MAX) throw Error("a snapshot cannot have {} parts", parts);
  Manifest manifest{.summary = {snapshot.step, snapshot.numerics, snapshot.metrics},
                    .more_parts = static_cast<uint16_t>(parts - 1)};
  const uint64_t share = snapshot.state.size_bytes() / parts + 1;
  uint64_t before = 0;
  for (const auto& [path, entry] : snapshot.state.entries()) {
    StoredEntry& stored = manifest.entries.emplace_back(internal::planned_entry(path, entry));
    for (size_t i = 0; i < stored.chunks.size(); ++i) {
      stored.chunks[i].part = static_cast<uint16_t>((before + i * kChunkBytes) / share);
    }
    before += stored.bytes;
  }
  return manifest;
}

uint32_t version_for(const Manifest& manifest) {
  const auto is_new = [](const StoredEntry& it) { return it.grid || it.entry.sharded; };
  return std::ranges::any_of(manifest.entries, is_new) ? 2 : 1;
}

// For a state whose remote entries are all in slice files.
std::vector<StoredChunk> write_part(const Path& path, const State& state,
                                    const SnapshotLayout& layout, unsigned part, Manifest& manifest,
                                    AtomicFile& file) {
  State local;
  for (const auto& [name, entry] : state.entries()) {
    if (!entry.remote) local.add(name, entry);
  }
  const internal::Bases bases(path.parent_path(), layout, std::nullopt, manifest, local);
  const bool summed = manifest.is_summed();
  for (StoredEntry& entry : manifest.entries) {
    if (summed && !entry.grid) entry.hashes = entry_hashes(state.at(entry.path), true);
  }
  return internal::write_chunks(local, manifest.entries, part, bases, file);
}

void write_one_at_a_time(const State& state, Manifest& manifest, AtomicFile& file) {
  const bool summed = manifest.is_summed();
  for (StoredEntry& stored : manifest.entries) {
    State alone;
    const Entry& entry = alone.add(stored.path, in_memory(state.at(stored.path)));
    if (summed) stored.hashes = entry_hashes(entry, true);
    internal::write_chunks(alone, {&stored, 1}, 0, {}, file);
  }
}

// A part's chunks follow those of the part before.
void enter_receipts(const std::vector<Buffer>& receipts, Manifest& manifest) {
  std::vector<StoredChunk> others;
  for (const Buffer& receipt : receipts) {
    internal::parse(receipt, [&](capnp::MessageReader& message) {
      for (const StoredChunk& chunk : internal::part_from_message(message)) others.push_back(chunk);
    });
  }
  auto next = others.begin();
  bool alike = receipts.size() == manifest.more_parts;
  for (StoredEntry& entry : manifest.entries) {
    for (StoredChunk& chunk : entry.chunks) {
      if (chunk.part == 0) continue;
      alike = alike && next != others.end() && next->part == chunk.part;
      if (alike) chunk = *next++;
    }
  }
  if (!alike || next != others.end() || manifest.bases().size() > internal::kMaxBases) {
    throw Error("the processes do not agree on what state {} holds", manifest.summary.step);
  }
}

}  // namespace

Hash128 write_snapshot(const Path& path, const Snapshot& snapshot) {
  return write_snapshot(path, snapshot, {}).digest;
}

Snapshot write_snapshot(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                        const AwaitParts& await_parts) {
  Manifest manifest = plan(snapshot, layout.parts);
  if (layout.first_slice_file) {
    manifest.first_slice_file = *layout.first_slice_file;
    internal::enter_slices(await_parts(), snapshot.state, manifest);
  }
  internal::ContainerWriter container(path, internal::kSnapshotFile, version_for(manifest));
  if (!layout.first_slice_file && has_remote_values(snapshot.state)) {
    write_one_at_a_time(snapshot.state, manifest, container.file());
  } else {
    write_part(path, snapshot.state, layout, 0, manifest, container.file());
  }
  if (layout.parts > 1) enter_receipts(await_parts(), manifest);
  const auto require_visible = [&](unsigned process, const Path& part) {
    if (path_exists(part)) return;
    throw Error(
        "process {} wrote its part of {} where this one cannot see it; the run must be on a "
        "file system that all share",
        process, path.string());
  };
  for (unsigned part = 1; part < layout.parts; ++part) {
    require_visible(part, internal::part_path(path, part));
  }
  for (const internal::SliceFile& file : manifest.slice_files) {
    require_visible(file.rank,
                    internal::slice_file_path(path, manifest.first_slice_file, file.rank));
  }
  internal::commit(manifest, container);
  return manifest.summary;
}

Buffer write_snapshot_part(const Path& path, const Snapshot& snapshot, const SnapshotLayout& layout,
                           unsigned part) {
  Manifest manifest = plan(snapshot, layout.parts);
  internal::ContainerWriter container(internal::part_path(path, part), internal::kPartFile);
  capnp::MallocMessageBuilder message;
  internal::to_message(write_part(path, snapshot.state, layout, part, manifest, container.file()),
                       message);
  container.commit(message);
  return internal::serialize(message);
}

std::optional<int64_t> base_to_bar(const std::vector<int64_t>& bases) {
  // The oldest is likely to hold what never changes.
  return bases.size() < internal::kMaxBases ? std::nullopt : std::optional(bases[1]);
}

}  // namespace trainback
