#include "snapshot/file/internal/manifest.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "snapshot/file/codec.h"
#include "snapshot/state/digest.h"

namespace trainback::internal {
namespace {

using Chunks = capnp::List<schema::Chunk>;

// No machine holds more, and sums of such sizes cannot overflow.
constexpr uint64_t kMaxStateBytes = uint64_t{1} << 56;

std::vector<StoredChunk> parse_chunks(Chunks::Reader chunks) {
  std::vector<StoredChunk> parsed;
  for (const auto in : chunks) {
    // So the file's size bounds the number of chunks.
    if (!in.hasHash()) throw Damage("a chunk has no hash");
    const Hash128 hash = from_message(in.getHash());
    parsed.push_back({in.getOffset(), in.getStoredBytes(), hash, in.getStoredHash(),
                      in.hasValueHash() ? from_message(in.getValueHash()) : hash, in.getBase(),
                      in.getDifferences(), in.getPart()});
  }
  return parsed;
}

void build_chunks(std::span<const StoredChunk> chunks, Chunks::Builder list) {
  for (unsigned i = 0; i < chunks.size(); ++i) {
    const StoredChunk& chunk = chunks[i];
    auto out = list[i];
    out.setOffset(chunk.offset);
    out.setStoredBytes(chunk.bytes);
    to_message(chunk.hash, out.initHash());
    out.setStoredHash(chunk.stored_hash);
    if (chunk.value_hash != chunk.hash) to_message(chunk.value_hash, out.initValueHash());
    out.setBase(chunk.base);
    out.setDifferences(chunk.differences);
    out.setPart(chunk.part);
  }
}

using Grids = std::vector<std::shared_ptr<const Grid>>;

Grids parse_slice_tables(schema::Manifest::Reader in, Manifest& manifest) {
  manifest.first_slice_file = in.getFirstSliceFile();
  for (const auto file : in.getSliceFiles()) {
    if (!manifest.slice_files.empty() && file.getRank() <= manifest.slice_files.back().rank) {
      throw Damage("its slice files are out of order");
    }
    manifest.slice_files.push_back({file.getRank(), from_message(file.getContents())});
  }
  if (!manifest.slice_files.empty() && manifest.more_parts > 0) {
    throw Damage("it has both parts and slice files");
  }
  for (const int64_t step : in.getSliceBases()) {
    if (step < 0 || step >= manifest.summary.step)
      throw Damage("its slices have an impossible base");
    manifest.slice_bases.insert(step);
  }
  Grids grids;
  for (const auto grid : in.getGrids()) {
    grids.push_back(std::make_shared<const Grid>(from_message(grid, manifest.slice_files.size())));
  }
  return grids;
}

void build_slice_tables(const Manifest& manifest, const std::map<const Grid*, int32_t>& grids,
                        schema::Manifest::Builder root) {
  root.setFirstSliceFile(manifest.first_slice_file);
  auto files = root.initSliceFiles(manifest.slice_files.size());
  for (unsigned i = 0; i < files.size(); ++i) {
    files[i].setRank(manifest.slice_files[i].rank);
    to_message(manifest.slice_files[i].contents, files[i].initContents());
  }
  const std::vector<int64_t> bases(manifest.slice_bases.begin(), manifest.slice_bases.end());
  root.setSliceBases(kj::arrayPtr(bases.data(), bases.size()));
  auto out = root.initGrids(grids.size());
  for (const auto& [grid, place] : grids) to_message(*grid, out[place]);
}

void parse_sliced(schema::Entry::Reader in, const Grids& grids, bool summed, StoredEntry& stored) {
  if (in.getGrid() < 0 || in.getGrid() >= std::ssize(grids) || !stored.chunks.empty()) {
    throw Damage("the slices of {} are not listed", stored.path);
  }
  stored.grid = grids[in.getGrid()];
  if (stored.grid->shape() != stored.entry.shape) {
    throw Damage("{} has the shape {}, and its slices make up {}", stored.path,
                 describe(stored.entry.shape), describe(stored.grid->shape()));
  }
  if (summed) return;
  if (in.getHashes().size() != chunk_count(stored.bytes)) {
    throw Damage("the hashes of {} do not match its shape", stored.path);
  }
  for (const auto hash : in.getHashes()) stored.hashes.push_back(from_message(hash));
}

StoredEntry parse_entry(schema::Entry::Reader in, const Manifest& manifest, const Grids& grids,
                        bool summed) {
  StoredEntry stored{.path = from_message(in.getPath())};
  const auto dtype = dtype_from_code(in.getDtype());
  const auto shape = in.getShape();
  if (!dtype || shape.size() > kMaxRank) throw Damage("{} has an unknown type", stored.path);
  stored.entry = {.dtype = *dtype, .incidental = in.getIncidental(), .sharded = in.getSharded()};
  for (const int64_t size : shape) stored.entry.shape.push_back(size);
  try {
    stored.bytes = element_count(stored.entry.shape) * size_of(*dtype);
  } catch (const Error& error) {
    throw Damage("{}: {}", stored.path, error.what());
  }
  stored.chunks = parse_chunks(in.getChunks());
  if (summed) stored.hashes = {hash_of_sum(in.getSum())};
  if (in.getGrid() != -1) {
    parse_sliced(in, grids, summed, stored);
  } else if (stored.chunks.size() != chunk_count(stored.bytes)) {
    throw Damage("the chunks of {} do not match its shape", stored.path);
  }
  for (const StoredChunk& chunk : stored.chunks) {
    const bool sound_base = chunk.base == kNoBase
                                ? chunk.bytes > 0
                                : chunk.base >= 0 && chunk.base < manifest.summary.step &&
                                      (chunk.bytes == 0 || float_layout(*dtype));
    if (!sound_base || chunk.part > manifest.more_parts ||
        chunk.bytes > Codec::max_encoded_size(kChunkBytes)) {
      throw Damage("a chunk of {} is impossible", stored.path);
    }
  }
  return stored;
}

std::vector<std::vector<StoredChunk>> chunks_by_part(const Manifest& manifest) {
  std::vector<std::vector<StoredChunk>> parts(manifest.more_parts + 1);
  for (const StoredEntry& entry : manifest.entries) {
    for (const StoredChunk& chunk : entry.chunks) parts[chunk.part].push_back(chunk);
  }
  return parts;
}

void require_filled(const InputFile& file, std::span<const StoredChunk> chunks, uint64_t body_end) {
  uint64_t offset = kHeaderBytes;
  bool adjacent = true;
  for (const StoredChunk& chunk : chunks) {
    adjacent = adjacent && chunk.offset == offset;
    offset += chunk.bytes;
  }
  if (!adjacent || offset != body_end) {
    throw Damage("{} is damaged: bytes are missing or added", file.path().string());
  }
}

}  // namespace

bool Manifest::is_summed() const {
  return std::ranges::any_of(entries,
                             [](const StoredEntry& stored) { return stored.entry.sharded; });
}

Hash128 Manifest::contents() const {
  DigestBuilder builder;
  for (const StoredEntry& stored : entries) {
    builder.add_entry(stored.path, stored.entry.dtype, stored.entry.shape);
    for (const StoredChunk& chunk : stored.chunks) builder.add_chunk(chunk.hash);
  }
  for (const SliceFile& file : slice_files) builder.add_chunk(file.contents);
  return builder.digest();
}

Hash128 Manifest::digest() const {
  DigestBuilder builder;
  for (const StoredEntry& stored : entries) {
    if (stored.entry.incidental) continue;
    builder.add_entry(stored.path, stored.entry.dtype, stored.entry.shape);
    for (const Hash128& hash : stored.hashes) builder.add_chunk(hash);
    if (!stored.hashes.empty()) continue;
    for (const StoredChunk& chunk : stored.chunks) builder.add_chunk(chunk.value_hash);
  }
  return builder.digest();
}

std::vector<int64_t> Manifest::bases() const {
  std::set<int64_t> steps = slice_bases;
  for (const StoredEntry& stored : entries) {
    for (const StoredChunk& chunk : stored.chunks) steps.insert(chunk.base);
  }
  steps.erase(kNoBase);
  return {steps.begin(), steps.end()};
}

uint64_t Manifest::state_bytes() const {
  uint64_t total = 0;
  for (const StoredEntry& stored : entries) total += stored.bytes;
  return total;
}

const StoredEntry* Manifest::find_like(const StoredEntry& other) const {
  const auto found = std::ranges::lower_bound(entries, other.path, {}, &StoredEntry::path);
  const bool alike = found != entries.end() && found->path == other.path &&
                     found->entry.dtype == other.entry.dtype &&
                     found->entry.shape == other.entry.shape && !found->grid;
  return alike ? &*found : nullptr;
}

Manifest read_manifest(const InputFile& file, FileKind kind) {
  Manifest manifest;
  const uint64_t body_end = read_container(file, kind, [&](capnp::MessageReader& message) {
    const auto in = message.getRoot<schema::Manifest>();
    manifest.summary = {.step = in.getStep(),
                        .numerics = in.getNumerics(),
                        .metrics = from_message(in.getMetrics()),
                        .digest = from_message(in.getDigest())};
    manifest.more_parts = in.getMoreParts();
    if (in.getStep() < 0) throw Damage("its step is negative");
    const Grids grids = parse_slice_tables(in, manifest);
    const auto entries = in.getEntries();
    bool summed = false;
    for (const auto entry : entries) summed |= entry.getSharded();
    uint64_t bytes = 0;
    for (const auto entry : entries) {
      StoredEntry stored = parse_entry(entry, manifest, grids, summed);
      if (stored.bytes > kMaxStateBytes - bytes) throw Damage("{} is too large", stored.path);
      bytes += stored.bytes;
      if (!manifest.entries.empty() && stored.path <= manifest.entries.back().path) {
        throw Damage("its entries are out of order");
      }
      manifest.entries.push_back(std::move(stored));
    }
    manifest.summary.bases = manifest.bases();
    if (manifest.summary.bases.size() > kMaxBases) throw Damage("it needs too many others");
    if (manifest.digest() != manifest.summary.digest) {
      throw Damage("its content does not have its digest");
    }
  });
  require_filled(file, chunks_by_part(manifest).front(), body_end);
  return manifest;
}

void check_parts(const Path& snapshot, const Manifest& manifest) {
  const auto parts = chunks_by_part(manifest);
  for (unsigned part = 1; part < parts.size(); ++part) {
    const Path path = part_path(snapshot, part);
    if (!path_exists(path)) {
      throw Damage("{} is damaged: its part {} is missing", snapshot.string(),
                   path.filename().string());
    }
    const InputFile file(path);
    const uint64_t body_end = read_container(file, kPartFile, [&](capnp::MessageReader& message) {
      if (part_from_message(message) != parts[part]) throw Damage("it is another snapshot's part");
    });
    require_filled(file, parts[part], body_end);
  }
}

void to_message(const Manifest& manifest, capnp::MessageBuilder& message) {
  auto root = message.initRoot<schema::Manifest>();
  const Snapshot& summary = manifest.summary;
  root.setStep(summary.step);
  root.setNumerics(summary.numerics);
  root.setMoreParts(manifest.more_parts);
  to_message(summary.digest, root.initDigest());
  to_message(summary.metrics, root.initMetrics(summary.metrics.size()));
  auto entries = root.initEntries(manifest.entries.size());
  const bool summed = manifest.is_summed();
  std::map<const Grid*, int32_t> grids;
  for (unsigned i = 0; i < entries.size(); ++i) {
    const StoredEntry& stored = manifest.entries[i];
    auto out = entries[i];
    out.setPath(as_text(stored.path));
    out.setDtype(static_cast<uint8_t>(stored.entry.dtype));
    out.setShape(kj::arrayPtr(stored.entry.shape.data(), stored.entry.shape.size()));
    out.setIncidental(stored.entry.incidental);
    build_chunks(stored.chunks, out.initChunks(stored.chunks.size()));
    out.setSharded(stored.entry.sharded);
    if (summed) out.setSum(stored.hashes.front().low);
    if (!stored.grid) continue;
    out.setGrid(grids.emplace(stored.grid.get(), grids.size()).first->second);
    auto hashes = out.initHashes(summed ? 0 : stored.hashes.size());
    for (unsigned j = 0; j < hashes.size(); ++j) to_message(stored.hashes[j], hashes[j]);
  }
  if (!manifest.slice_files.empty()) build_slice_tables(manifest, grids, root);
}

void to_message(std::span<const StoredChunk> part, capnp::MessageBuilder& message) {
  build_chunks(part, message.initRoot<schema::Part>().initChunks(part.size()));
}

std::vector<StoredChunk> part_from_message(capnp::MessageReader& message) {
  return parse_chunks(message.getRoot<schema::Part>().getChunks());
}

std::string snapshot_name(int64_t step) { return fmt::format("{:012}.tbs", step); }

Path part_path(const Path& snapshot, unsigned part) {
  return part == 0 ? snapshot : Path(snapshot) += fmt::format(".{}", part);
}

Path slice_file_path(const Path& snapshot, uint32_t first_slice_file, uint32_t rank) {
  return Path(snapshot) += fmt::format(".{}", uint64_t{first_slice_file} + rank);
}

std::string slice_name(const std::string& path, const Box& box) { return path + describe(box); }

}  // namespace trainback::internal
