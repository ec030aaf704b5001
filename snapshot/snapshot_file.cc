#include "snapshot/snapshot_file.h"

#include "snapshot/codec.h"
#include "snapshot/digest.h"
#include "snapshot/error.h"
#include "snapshot/internal/container.h"
#include "snapshot/memory.h"

namespace trainback {
namespace {

using internal::from_message;
using internal::to_message;

constexpr internal::FileKind kSnapshotFile{"TRBKSNAP", "snapshot"};

struct StoredChunk {
  uint64_t offset;
  uint32_t bytes;
  Hash128 hash;
};

struct StoredEntry {
  std::string path;
  Entry entry;  // Without its bytes.
  size_t bytes = 0;
  std::vector<StoredChunk> chunks;
};

struct Manifest {
  Snapshot summary;
  std::vector<StoredEntry> entries;
};

size_t chunk_count(size_t bytes) { return (bytes + kChunkBytes - 1) / kChunkBytes; }

void write_entry(const Entry& entry, Codec& codec, internal::ContainerWriter& file,
                 schema::Entry::Builder out) {
  out.setDtype(static_cast<uint8_t>(entry.dtype));
  out.setShape(kj::arrayPtr(entry.shape.data(), entry.shape.size()));
  out.setIncidental(entry.incidental);
  auto chunks = out.initChunks(chunk_count(entry.bytes.size()));
  unsigned position = 0;
  for_each_chunk(entry.bytes, [&](Bytes raw) {
    const Bytes stored = codec.encode(entry.dtype, raw);
    auto chunk = chunks[position++];
    chunk.setOffset(file.write_body(stored));
    chunk.setStoredBytes(stored.size());
    to_message(hash128(raw), chunk.initHash());
  });
}

StoredEntry parse_entry(schema::Entry::Reader in) {
  StoredEntry stored{.path = from_message(in.getPath())};
  const auto dtype = dtype_from_code(in.getDtype());
  const auto shape = in.getShape();
  if (!dtype || shape.size() > kMaxRank) throw Damage("{} has an unknown type", stored.path);
  stored.entry = {.dtype = *dtype, .incidental = in.getIncidental()};
  for (const int64_t size : shape) stored.entry.shape.push_back(size);
  try {
    stored.bytes = element_count(stored.entry.shape) * size_of(*dtype);
  } catch (const Error& error) {
    throw Damage("{}: {}", stored.path, error.what());
  }
  const auto chunks = in.getChunks();
  if (chunks.size() != chunk_count(stored.bytes)) {
    throw Damage("the chunks of {} do not match its shape", stored.path);
  }
  for (const auto chunk : chunks) {
    stored.chunks.push_back(
        {chunk.getOffset(), chunk.getStoredBytes(), from_message(chunk.getHash())});
  }
  return stored;
}

// The chunks must tile the body, which bounds every read by the size of the file.
bool tiles_body(const std::vector<StoredEntry>& entries, uint64_t body_end) {
  uint64_t offset = internal::kHeaderBytes;
  for (const StoredEntry& entry : entries) {
    for (const StoredChunk& chunk : entry.chunks) {
      if (chunk.offset != offset || chunk.bytes > Codec::max_encoded_size(kChunkBytes))
        return false;
      offset += chunk.bytes;
    }
  }
  return offset == body_end;
}

Manifest read_manifest(const InputFile& file) {
  Manifest manifest;
  const uint64_t body_end =
      internal::read_container(file, kSnapshotFile, [&](capnp::MessageReader& message) {
        const auto in = message.getRoot<schema::Manifest>();
        manifest.summary = {.step = in.getStep(),
                            .numerics = in.getNumerics(),
                            .metrics = from_message(in.getMetrics()),
                            .digest = from_message(in.getDigest())};
        if (in.getStep() < 0) throw Damage("its step is negative");
        for (const auto entry : in.getEntries()) {
          StoredEntry stored = parse_entry(entry);
          if (!manifest.entries.empty() && stored.path <= manifest.entries.back().path) {
            throw Damage("its entries are out of order");
          }
          manifest.entries.push_back(std::move(stored));
        }
      });
  if (!tiles_body(manifest.entries, body_end)) {
    throw Damage("{} is damaged: bytes are missing or added", file.path().string());
  }
  return manifest;
}

Entry read_entry(const InputFile& file, const StoredEntry& stored, Codec& codec) {
  const std::shared_ptr<std::byte> memory = allocate_untouched<std::byte>(stored.bytes);
  const std::span<std::byte> bytes(memory.get(), stored.bytes);
  Buffer encoded;
  auto chunk = stored.chunks.begin();
  for_each_chunk(bytes, [&](std::span<std::byte> raw) {
    encoded.resize(chunk->bytes);
    file.read_at(chunk->offset, encoded);
    codec.decode(stored.entry.dtype, encoded, raw);
    if (hash128(raw) != chunk->hash) throw Damage("a chunk's checksum is wrong");
    ++chunk;
  });
  Entry entry = stored.entry;
  entry.bytes = bytes;
  entry.owner = memory;
  return entry;
}

}  // namespace

Hash128 write_snapshot(const Path& path, const Snapshot& snapshot) {
  internal::ContainerWriter file(path, kSnapshotFile);
  capnp::MallocMessageBuilder message;
  auto manifest = message.initRoot<schema::Manifest>();
  const Hash128 digest = digest_of(snapshot.state);
  manifest.setStep(snapshot.step);
  manifest.setNumerics(snapshot.numerics);
  to_message(digest, manifest.initDigest());
  to_message(snapshot.metrics, manifest.initMetrics(snapshot.metrics.size()));

  Codec codec;
  auto entries = manifest.initEntries(snapshot.state.entries().size());
  unsigned position = 0;
  for (const auto& [entry_path, entry] : snapshot.state.entries()) {
    auto out = entries[position++];
    out.setPath(internal::as_text(entry_path));
    write_entry(entry, codec, file, out);
  }
  file.commit(message);
  return digest;
}

Snapshot read_snapshot(const Path& path) {
  const InputFile file(path);
  Manifest manifest = read_manifest(file);
  uint64_t total = 0;
  for (const StoredEntry& stored : manifest.entries) total += stored.bytes;
  require_memory(total, path.string());

  Snapshot snapshot = std::move(manifest.summary);
  Codec codec;
  for (const StoredEntry& stored : manifest.entries) {
    try {
      snapshot.state.add(stored.path, read_entry(file, stored, codec));
    } catch (const Damage& damage) {
      throw Damage("{} is damaged in {}: {}", path.string(), stored.path, damage.what());
    }
  }
  if (digest_of(snapshot.state) != snapshot.digest) {
    throw Damage("{} is damaged: its content does not have its digest", path.string());
  }
  return snapshot;
}

Snapshot read_snapshot_summary(const Path& path) { return read_manifest(InputFile(path)).summary; }

}  // namespace trainback
