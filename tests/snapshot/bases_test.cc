// Snapshots that lean on earlier ones, or come in parts.
#include <bit>

#include "engine/rng/stream.h"
#include "replay/record/unchanged_entries.h"
#include "snapshot/file/codec.h"
#include "snapshot/run/run_check.h"
#include "snapshot/state/digest.h"
#include "tests/support/check.h"
#include "tests/support/disk.h"

namespace trainback::testing {
namespace {

std::vector<float> normals(size_t count, const std::string& name, float scale = 1) {
  Stream random(1, name);
  std::vector<float> values(count);
  for (float& value : values) value = scale * random.normal();
  return values;
}

struct Series : Scratch {
  Disk quick{path()};
  RunWriter writer = RunWriter::create(path() / "run", {}, "");
  SnapshotLayout layout;
  std::map<std::string, std::vector<float>> tensors;

  Snapshot snapshot_at(int64_t step) const {
    Snapshot snapshot{.step = step};
    for (const auto& [name, values] : tensors) {
      snapshot.state.lend<float>(name, values, {std::ssize(values)});
    }
    return snapshot;
  }
  Path file(int64_t step) const { return writer.folder().snapshot_file(step); }

  // Returns its bases, once it has been read back.
  std::vector<int64_t> save(int64_t step) {
    const Snapshot snapshot = snapshot_at(step);
    std::vector<Buffer> receipts;
    for (unsigned part = 1; part < layout.parts; ++part) {
      receipts.push_back(write_snapshot_part(file(step), snapshot, layout, part));
    }
    writer.add_snapshot(snapshot, layout, [&] { return receipts; });
    layout.previous = step;
    const Snapshot read = read_snapshot(file(step));
    CHECK(digest_of(read.state) == digest_of(snapshot.state));
    return read.bases;
  }
};

using Steps = std::vector<int64_t>;

TEST_CASE_FIXTURE(Series, "an entry that is known to be unchanged is shared without being read") {
  tensors["table"] = normals(600'000, "table");
  const Hash128 digest = digest_of(snapshot_at(0).state);
  layout.unchanged = {"table"};
  CHECK(save(0).empty());
  tensors["table"][400'000] += 1;  // Only a writer that reads the entry could notice.
  for (const int64_t step : {1, 2}) {
    CHECK(writer.add_snapshot(snapshot_at(step), layout, {}).bases == Steps{0});
    CHECK(digest_of(read_snapshot(file(step)).state) == digest);
    layout.previous = step;
  }
  remove_file(file(0));
  CHECK(save(3).empty());
}

TEST_CASE("an entry counts as unchanged while it has the same owner, but for a check at times") {
  const auto state_with = [](const Entry& table) {
    State state;
    state.add("table", table);
    state.put_scalar("count", 1.0).incidental = true;
    return state;
  };
  State first;
  first.put("table", normals(10, "table")).incidental = true;
  UnchangedEntries unchanged;
  int shared = 0;
  for (int snapshot = 0; snapshot < 32; ++snapshot) {
    const State state = state_with(first.at("table"));
    CHECK_FALSE(unchanged.in(state).contains("count"));
    shared += unchanged.in(state).contains("table") ? 1 : 0;
    unchanged.note_saved(state);
  }
  CHECK(shared == 30);
}

TEST_CASE("differences give back every bit pattern, of each width") {
  Stream random(1, "bits");
  Buffer raw(4096);
  Buffer base(raw.size());
  for (size_t i = 0; i < raw.size(); ++i) {
    const auto pick = [&] {
      return std::byte(
          std::array<uint32_t, 5>{0, 0x7F, 0x80, 0xFF, random.word()}[random.below(5)]);
    };
    raw[i] = pick();
    base[i] = pick();
  }
  for (const DType dtype :
       {DType::kBFloat16, DType::kFloat16, DType::kFloat32, DType::kComplex128}) {
    Codec codec;
    Buffer stored;
    append(stored, codec.encode(dtype, raw, base));
    Buffer back(raw.size());
    codec.decode(dtype, stored, back, base);
    CHECK(back == raw);
  }
}

TEST_CASE_FIXTURE(Series, "a frozen tensor is stored once, and its loss is named") {
  tensors["frozen"] = normals(300000, "frozen");
  for (int64_t step = 0; step < 12; ++step) {
    tensors["head"] = normals(3000, std::to_string(step));
    CHECK(save(step) == (step == 0 ? Steps{} : Steps{0}));
  }
  CHECK(writer.size_of_snapshot(11) < writer.size_of_snapshot(0) / 50);

  write_snapshot(path() / "alone", read_snapshot(file(11)));
  flip_byte(file(0), 1000);
  CHECK_HAS(error_of([&] { read_snapshot(file(11)); }), "000000000000.tbs is damaged in frozen");
  save(12);  // It does not lean on the damage.
  std::filesystem::remove(file(0));
  CHECK_HAS(error_of([&] { read_snapshot(file(11)); }), "needs 000000000000.tbs beside it");
  CHECK(read_snapshot(path() / "alone").step == 11);
}

TEST_CASE_FIXTURE(Series, "a small state stands alone unless most of it is unchanged") {
  tensors["frozen"] = normals(40000, "frozen");
  for (int64_t step = 0; step < 2; ++step) {
    tensors["head"] = normals(60000, std::to_string(step));
    CHECK(save(step).empty());
  }
}

TEST_CASE_FIXTURE(Series,
                  "weights that drift are stored as differences, from a base that is renewed") {
  tensors["padding"].resize(4200000);
  tensors["weights"] = normals(50000, "weights");
  for (int64_t step = 0; step < 10; ++step) {
    const std::vector<float> change = normals(50000, std::to_string(step), 0.001F);
    for (size_t i = 0; i < change.size(); ++i) tensors["weights"][i] += change[i];
    CHECK(save(step) == (step == 0 ? Steps{} : step <= 8 ? Steps{0} : Steps{0, 8}));
    const bool whole = step % 8 == 0;
    CHECK((writer.size_of_snapshot(step) > 200000 * 80 / 100) == whole);
  }
  // Another run's snapshot in the place of a base.
  tensors["weights"][7] += 1;
  write_snapshot(file(8), snapshot_at(8));
  CHECK_HAS(error_of([&] { read_snapshot(file(9)); }), "is not the one that was there");
}

TEST_CASE_FIXTURE(Series, "no snapshot needs more than four others") {
  tensors["frozen"] = normals(100000, "frozen");
  size_t most = 0;
  for (int64_t step = 0; step < 9; ++step) {
    tensors["layer" + std::to_string(step)] = normals(2000, std::to_string(step));
    const Steps bases = save(step);
    most = std::max(most, bases.size());
    if (step > 0) CHECK(bases.front() == 0);
  }
  CHECK(most == 4);
}

TEST_CASE_FIXTURE(Series, "a snapshot in parts is whole only with all of them") {
  tensors["a"] = normals(600000, "a");
  tensors["b"] = normals(10, "b");
  layout.parts = 5;
  save(0);
  tensors["b"][0] = std::bit_cast<float>(0xFFC00001U);
  layout.parts = 2;
  CHECK(save(1) == Steps{0});
  CHECK(writer.folder().snapshots().front().bytes == writer.size_of_snapshot(0));
  CHECK(writer.size_of_snapshot(0) > 1900000);

  const Path part = Path(file(0)) += ".2";
  flip_byte(part, 5000);
  CHECK_HAS(error_of([&] { check_snapshot(file(0)); }), "tbs.2 is damaged in a");
  std::filesystem::remove(part);
  CHECK_HAS(error_of([&] { check_snapshot(file(0)); }), "tbs.2 is missing");
}

}  // namespace
}  // namespace trainback::testing
