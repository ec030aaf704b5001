#include <sys/stat.h>

#include <bit>

#include "engine/rng/stream.h"
#include "snapshot/file/codec.h"
#include "snapshot/file/snapshot_file.h"
#include "snapshot/state/digest.h"
#include "tests/support/check.h"

namespace trainback::testing {
namespace {

State sample_state() {
  State state;
  state.put<float>("weights", {1.5F, -2, 0, 4, 5, 6}, {2, 3});
  state.put_scalar<int64_t>("step", 7);
  state.put<uint8_t>("empty", {}, {0, 5});
  state.put<int64_t>("offsets", {10, 20}).incidental = true;
  return state;
}

Hash128 digest_of_one(const std::string& path, std::vector<float> values, Shape shape) {
  State state;
  state.put(path, std::move(values), std::move(shape));
  return digest_of(state);
}

TEST_CASE("the digest follows paths, shapes, types and every bit of the values") {
  const Hash128 base = digest_of_one("w", {0, 1}, {2});
  CHECK(base == digest_of_one("w", {0, 1}, {2}));
  CHECK(base != digest_of_one("v", {0, 1}, {2}));
  CHECK(base != digest_of_one("w", {0, 1}, {1, 2}));
  CHECK(base != digest_of_one("w", {-0.0F, 1}, {2}));
  State as_integers;
  as_integers.put<uint32_t>("w", {0, std::bit_cast<uint32_t>(1.0F)});
  CHECK(base != digest_of(as_integers));
}

TEST_CASE("every NaN has one digest, and incidental entries have none") {
  const Hash128 x86 = digest_of_one("w", {std::bit_cast<float>(0xFFC00000U)}, {1});
  CHECK(x86 == digest_of_one("w", {std::bit_cast<float>(0x7FFFFFFFU)}, {1}));
  CHECK(x86 != digest_of_one("w", {std::bit_cast<float>(0x7F800000U)}, {1}));
  State more = sample_state();
  more.put<float>("note", {1}).incidental = true;
  CHECK(digest_of(more) == digest_of(sample_state()));
}

TEST_CASE("a state names what does not fit") {
  State state = sample_state();
  std::vector<float> into(6);
  CHECK_HAS(error_of([&] {
              state.read_into<float>("weights", into, {3, 2});
            }),
            "weights is float32[2, 3] in the snapshot but float32[3, 2] here");
  CHECK_HAS(error_of([&] { state.scalar<float>("bias"); }), "has no bias");
  CHECK_HAS(error_of([&] { state.put_scalar("step", 1); }), "two entries named step");
  CHECK_HAS(error_of([&] { state.put<float>("short", {1}, {2}); }), "comes with 4 bytes");
}

TEST_CASE("a snapshot gives back the bits of every type, across chunks") {
  const Scratch scratch;
  Stream random(1, "bytes");
  Snapshot written{.step = 12, .numerics = 3, .metrics = {{"loss", 0.25}}, .state = sample_state()};
  Buffer noise(kChunkBytes + 48);
  for (size_t i = 0; i < noise.size(); i += 3) noise[i] = static_cast<std::byte>(random.word());
  for (unsigned code = 0; const auto dtype = dtype_from_code(code); ++code) {
    written.state.add(std::string(name_of(*dtype)),
                      {*dtype, {static_cast<int64_t>(noise.size() / size_of(*dtype))}, noise});
  }
  const Hash128 digest = write_snapshot(scratch / "s", written);
  const Snapshot read = read_snapshot(scratch / "s");
  CHECK(read.step == 12);
  CHECK(read.numerics == 3);
  CHECK(read.metrics == written.metrics);
  CHECK(read.digest == digest);
  CHECK(read_snapshot_summary(scratch / "s").digest == digest_of(written.state));
  REQUIRE(read.state.entries().size() == written.state.entries().size());
  for (const auto& [path, entry] : written.state.entries()) {
    const Entry& other = read.state.at(path);
    CHECK(describe(other.dtype, other.shape) == describe(entry.dtype, entry.shape));
    CHECK(other.incidental == entry.incidental);
    CHECK(hash128(other.bytes) == hash128(entry.bytes));
  }
}

TEST_CASE("the codec shrinks weights, whose bytes look like noise to zstd alone") {
  Stream random(1, "weights");
  std::vector<float> weights(50000);
  for (float& weight : weights) weight = 0.02F * random.normal();
  const Bytes raw = std::as_bytes(std::span(weights));
  CHECK(Codec().encode(DType::kFloat32, raw).size() < raw.size() * 85 / 100);
}

TEST_CASE("a flipped byte or a cut anywhere in a snapshot is found") {
  const Scratch scratch;
  const Path file = scratch / "s";
  write_snapshot(file, {.state = sample_state()});
  const std::string whole = contents_of(file);
  for (size_t at = 0; at < whole.size(); ++at) {
    CAPTURE(at);
    overwrite(file, whole);
    flip_byte(file, at);
    CHECK_THROWS_AS(read_snapshot(file), Damage);
    overwrite(file, whole.substr(0, at));
    CHECK_THROWS_AS(read_snapshot(file), Damage);
  }
}

TEST_CASE("a manifest that lies, with a checksum to match, is refused or harmless") {
  const Scratch scratch;
  const Path file = scratch / "s";
  const Hash128 digest = write_snapshot(file, {.state = sample_state()});
  const std::string whole = contents_of(file);
  const size_t end = whole.size() - 24;
  const size_t start = end - load<uint64_t>(&bytes_of(whole)[end]);
  for (size_t at = start; at < end; ++at) {
    std::string forged = whole.substr(0, end + 8);
    forged[at] = static_cast<char>(~forged[at]);
    Buffer checksum;
    append(checksum, hash128(bytes_of(forged).subspan(start, end - start)));
    overwrite(file, forged + std::string(text_of(checksum)));
    Hash128 found = digest;
    error_of([&] { found = digest_of(read_snapshot(file).state); });
    CHECK(found == digest);
  }
}

TEST_CASE("a newer format is refused by name, and a pickle unread") {
  const Scratch scratch;
  write_snapshot(scratch / "s", {});
  overwrite(scratch / "s",
            contents_of(scratch / "s").replace(8, 8, std::string("\x09\0\0\0\xF6\xFF\xFF\xFF", 8)));
  CHECK_HAS(error_of([&] { read_snapshot(scratch / "s"); }), "has format version 9");
  overwrite(scratch / "pickle", "\x80\x04K\x01.");
  CHECK_HAS(error_of([&] { read_snapshot(scratch / "pickle"); }), "is not a trainback snapshot");
}

TEST_CASE("a file that is not committed leaves the old one, and nothing else") {
  const Scratch scratch;
  write_file(scratch / "f", bytes_of("old"));
  AtomicFile(scratch / "f").write(bytes_of("new"));
  CHECK(contents_of(scratch / "f") == "old");
  CHECK(list_folder(scratch.path()) == std::vector<std::string>{"f"});
}

TEST_CASE("a pipe or a device is never replaced by a file") {
  const Scratch scratch;
  REQUIRE(::mkfifo((scratch / "pipe").c_str(), 0600) == 0);
  CHECK_HAS(error_of([&] { write_file(scratch / "pipe", bytes_of("x")); }), "name a file");
  CHECK(std::filesystem::is_fifo(scratch / "pipe"));
}

}  // namespace
}  // namespace trainback::testing
