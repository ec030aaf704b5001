// Snapshots whose entries lie in slices.
#include "tests/support/slices.h"

#include <cmath>

#include "snapshot/run/run_check.h"
#include "tests/support/check.h"
#include "tests/support/disk.h"

namespace trainback::testing {
namespace {

void add_noise(State& state, const std::string& path, DType dtype, const Shape& shape,
               uint64_t seed = 1) {
  const auto bytes = std::make_shared<Buffer>(element_count(shape) * size_of(dtype));
  for (std::byte& it : *bytes)
    it = static_cast<std::byte>((seed = seed * 6364136223846793005 + 1) >> 56);
  state.add(path,
            {.dtype = dtype, .shape = shape, .bytes = *bytes, .owner = bytes, .sharded = true});
}

State small_state(uint64_t seed = 1) {
  State state;
  add_noise(state, "w", DType::kFloat32, {1010, 3}, seed);
  state.put_scalar("step", 7);
  return state;
}

struct SlicedRun : Scratch {
  std::optional<Disk> quick{path()};
  RunWriter writer = RunWriter::create(path() / "run", {}, "");

  Path file(int64_t step, const std::string& part = "") const {
    return writer.folder().snapshot_file(step) += part;
  }
  std::string damage_at(int64_t step) const {
    const std::string damage = error_of([&] { check_snapshot(file(step)); });
    CHECK(error_of([&] { read_snapshot(file(step)); }) == damage);
    CHECK(error_of([&] { check_and_open_snapshot(file(step)); }) == damage);
    return damage;
  }
};

bool have_same_bytes(const State& a, const State& b) {
  return std::ranges::equal(a.entries(), b.entries(), [](const auto& one, const auto& other) {
    return one.first == other.first &&
           text_of(in_memory(one.second).bytes) == text_of(other.second.bytes);
  });
}

TEST_CASE_FIXTURE(SlicedRun,
                  "any layout gives the same digest, the same arrays and the same blocks") {
  State state = small_state();
  for (unsigned code = 0; const auto dtype = dtype_from_code(code); ++code) {
    add_noise(state, std::string(name_of(*dtype)), *dtype, {5, 7, 3});
  }
  add_noise(state, "chunks", DType::kFloat32, {701, 999});  // With NaNs of many kinds.
  add_noise(state, "empty", DType::kInt8, {0, 4});
  add_noise(state, "scalar", DType::kFloat64, {});
  const Hash128 digest = digest_of(state);
  for (int64_t step = 0; const Shape& counts : {Shape{1}, {3}, {1, 2}, {2, 3}, {4, 1, 2}}) {
    CAPTURE(describe(counts));
    CHECK(SlicedState(state, counts).save(writer, ++step).digest == digest);
    CHECK(have_same_bytes(read_snapshot(file(step)).state, state));
    const Snapshot opened = check_and_open_snapshot(file(step));
    CHECK(differing_entries(opened.state, state).empty());
    const Entry block = read_block(opened.state.at("chunks"), {{230, 400}, {300, 201}});
    for (const int64_t row : {0, 3, 4, 120, 121, 299}) {
      CHECK(text_of(block.bytes.subspan(row * 804, 804)) ==
            text_of(state.at("chunks").bytes.subspan(((230 + row) * 999 + 400) * 4, 804)));
    }
    CHECK_HAS(error_of([&] {
                read_block(opened.state.at("w"), {{1000, 0}, {11, 3}});
              }),
              "does not lie within");
    CHECK(write_snapshot(path() / "alone.tbs", opened) == digest);
    CHECK(have_same_bytes(check_and_open_snapshot(path() / "alone.tbs").state, state));
  }
}

TEST_CASE("a summed digest follows each element and its place, but not a NaN's bits") {
  const auto digest = [](std::vector<float> values) {
    State state;
    state.put("w", std::move(values)).sharded = true;
    return digest_of(state);
  };
  CHECK(digest({1, 2, 3}) != digest({2, 1, 3}));
  CHECK(digest({1, 2, 3}) != digest({1, 2, -3}));
  CHECK(digest({0.0F}) != digest({-0.0F}));
  CHECK(digest({NAN}) == digest({-NAN}));
  // SplitMix64's first two outputs from the seed 0.
  const std::vector<uint8_t> zeros(2);
  CHECK(element_sum(DType::kUInt8, {2}, Box::whole({2}), 0, std::as_bytes(std::span(zeros))) ==
        uint64_t{0xE220A8397B1DCDAF} + uint64_t{0x6E789E6AA1B965F4});
}

TEST_CASE_FIXTURE(SlicedRun, "slices that overlap or leave a gap are not written") {
  const auto error_after = [&](const std::function<void(SlicedState&)>& change) {
    SlicedState sliced(small_state(), {3});
    change(sliced);
    return error_of([&] { sliced.save(writer, 1); });
  };
  CHECK_HAS(error_after([](auto& it) { it.slices.erase(1); }),
            "no process holds the slice [337:674, 0:3] of w");
  CHECK_HAS(error_after([](auto& it) { it.slices.erase(2); }),
            "no process holds the slice [674:1010, 0:3] of w");
  CHECK_HAS(error_after([](auto& it) { it.slices[3] = it.slices[0]; }), "overlaps another");
  CHECK_HAS(error_after([](auto& it) { it.slices[1][0].offset[0] -= 1; }), "overlaps another");
  CHECK_HAS(error_after([](auto& it) { it.slices[2][0].offset[0] += 1; }), "has a slice of shape");
  CHECK(writer.folder().snapshots().empty());
}

TEST_CASE_FIXTURE(SlicedRun, "a missing, damaged or foreign slice file is named") {
  SlicedState(small_state(2), {3}).save(writer, 1);
  const std::string foreign = contents_of(file(1, ".1"));
  writer.remove_snapshot(1);
  CHECK(list_folder(file(1).parent_path()).empty());
  SlicedState(small_state(), {3}).save(writer, 0);
  SlicedState(small_state(), {3}).save(writer, 1);
  flip_byte(file(1, ".1"), 40);
  CHECK_HAS(damage_at(1), "000000000001.tbs.1 is damaged in w[337:674, 0:3]");
  CHECK(error_of([&] { check_remote_entries(file(1), 0, 2); }) == "no error");
  CHECK_HAS(error_of([&] { check_remote_entries(file(1), 1, 2); }), "tbs.1 is damaged");
  overwrite(file(1, ".1"), foreign);
  CHECK_HAS(damage_at(1), "000000000001.tbs.1 is damaged: it is another snapshot's part");
  remove_file(file(1, ".1"));
  CHECK_HAS(damage_at(1), "its part 000000000001.tbs.1, with the slices of rank 1, is missing");
  CHECK(writer.folder().load_nearest(1, {}).value().step == 0);
}

// Replaces numbers in a manifest, and gives it the right checksum again.
template <class T>
void forge(const Path& file, const std::vector<T>& from, const std::vector<T>& to) {
  std::string text = contents_of(file);
  const size_t end = text.size() - 24;
  const size_t start = end - load<uint64_t>(&bytes_of(text)[end]);
  const std::string_view old = text_of(std::as_bytes(std::span(from)));
  const size_t at = text.rfind(old, end);
  REQUIRE((at != std::string::npos && at >= start));
  text.replace(at, old.size(), text_of(std::as_bytes(std::span(to))));
  Buffer hash;
  append(hash, hash128(bytes_of(text).subspan(start, end - start)));
  overwrite(file, text.replace(end + 8, 16, text_of(hash)));
}

TEST_CASE_FIXTURE(SlicedRun, "a stranger's manifest with overlapping, missing or huge slices") {
  State incidental;  // The digest then does not cover its shape.
  incidental.add("w", small_state().at("w")).incidental = true;
  SlicedState(incidental, {3}).save(writer, 1);
  const std::string sound = contents_of(file(1));
  const auto damage_with = [&](const Shape& cuts, int64_t rows = 1010) {
    overwrite(file(1), sound);
    forge<int64_t>(file(1), {0, 337, 674, 1010}, cuts);
    forge<int64_t>(file(1), {1010, 3}, {rows, 3});
    return error_of([&] { read_snapshot(file(1)); });
  };
  constexpr int64_t kHuge = int64_t{1} << 38;
  CHECK(damage_with({0, 337, 674, 1010}) == "no error");
  CHECK_HAS(damage_with({0, 700, 674, 1010}), "its slices overlap");
  CHECK_HAS(damage_with({5, 337, 674, 1010}), "leave out the start");
  CHECK_HAS(damage_with({0, 337, 674, 1000}),
            "w has the shape [1010, 3], and its slices make up [1000, 3]");
  CHECK_HAS(damage_with({0, 300, 674, 1010}), "tbs.0 lacks the slice [0:300, 0:3] of w");
  CHECK_HAS(damage_with({0, 337, 674, kHuge}, kHuge), "MiB of memory, and this machine has");
  CHECK_HAS(error_of([&] { check_snapshot(file(1)); }), "tbs.2 lacks the slice [674:");
  CHECK_HAS(damage_with({0, 337, 674, kHuge << 22}, kHuge << 22), "is damaged: w");
  overwrite(file(1), sound);
  forge<uint32_t>(file(1), {0, 1, 2, 0}, {0, 1, 9, 0});
  CHECK_HAS(damage_at(1), "a slice is in a file that it does not list");
}

TEST_CASE_FIXTURE(SlicedRun,
                  "slices lean on earlier ones, and all ranks together on at most four") {
  constexpr int64_t kEntries = 7;
  std::vector<uint64_t> seeds(kEntries, 100);
  size_t most = 0;
  for (int64_t step = 0; step < kEntries; ++step) {
    State state;
    seeds[step] = step;  // Each changes once, and each rank holds other ones.
    for (int64_t i = 0; i < kEntries; ++i)
      add_noise(state, std::to_string(i), DType::kUInt8, {1, 100'000}, seeds[i]);
    SlicedState sliced(state, {1});
    for (const int64_t i : {5, 3, 1}) {
      sliced.slices[1].push_back(sliced.slices[0][i]);
      sliced.slices[0].erase(sliced.slices[0].begin() + i);
    }
    const Snapshot saved =
        sliced.save(writer, step, step > 0 ? std::optional(step - 1) : std::nullopt);
    most = std::max(most, saved.bases.size());
    CHECK(have_same_bytes(read_snapshot(file(step)).state, state));
    if (step == 1) CHECK(writer.size_of_snapshot(1) < writer.size_of_snapshot(0) / 5);
  }
  CHECK(most == 4);
  remove_file(file(0, ".1"));
  CHECK_HAS(damage_at(1), "needs another snapshot, and");
}

TEST_CASE(
    "a power cut at any point of a save, or of a replacement, leaves the old state or the new") {
  const Scratch scratch;
  const Path folder = scratch / "disk";
  replace_folder(folder, {});
  const SlicedState first(small_state(1), {3});
  const SlicedState second(small_state(2), {2});
  std::vector<FolderImage> images;
  bool has_first = false;
  {
    const Disk disk(folder, [&](DiskCall, Disk& it) {
      for (const Unsynced names : {Unsynced::kLost, Unsynced::kKept, Unsynced::kSome}) {
        if (has_first) images.push_back(it.after_power_cut(names, Unsynced::kSome));
      }
      return DiskFault{};
    });
    RunWriter writer = RunWriter::create(folder / "run", {}, "");
    first.save(writer, 0);
    has_first = true;
    second.save(writer, 0);
    CHECK(list_folder(folder / "run/snapshots").size() == 3);
    first.save(writer, 1);
  }
  REQUIRE(images.size() > 60);
  for (const FolderImage& image : images) {
    replace_folder(folder, image);
    const RunFolder run(folder / "run");
    const Snapshot newest =
        run.load_nearest(1, [](const std::string& it) { FAIL_CHECK(it); }).value();
    CHECK((have_same_bytes(newest.state, small_state(1)) ||
           have_same_bytes(newest.state, small_state(2))));
  }
}

}  // namespace
}  // namespace trainback::testing
