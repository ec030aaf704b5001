// The runs in tests/formats were written by each released format version, and must always open.
// With TRAINBACK_WRITE_FORMAT=1 this writes those that are not there yet.
#include <cstdlib>

#include "engine/train/trainer.h"
#include "replay/record/recorder.h"
#include "replay/verify/data_files.h"
#include "replay/verify/replayer.h"
#include "snapshot/file/snapshot_file.h"
#include "snapshot/run/run_check.h"
#include "snapshot/state/digest.h"
#include "tests/support/images.h"
#include "tests/support/program.h"
#include "tests/support/slices.h"

namespace trainback::testing {
namespace {

Path samples_of(uint32_t version) { return Path(FORMAT_SAMPLES) / std::to_string(version); }

Path write_data(const Path& folder) {
  return write_image_run(folder, [](int shard, int index, Features& features) {
    if (shard == 0 && index == 40) features["image"] = std::string(35, 'x');
  });
}

// Large enough for differences, and nearly all zeros. It has a NaN, and each kind of number.
Snapshot drifting_state(int64_t step) {
  Snapshot snapshot{.step = step};
  Stream random(1, "format");
  std::vector<float> weights(2100);
  for (float& weight : weights)
    weight = random.normal() + 0.001F * static_cast<float>(step) * random.uniform();
  const Bytes noise = snapshot.state.put("weights", std::move(weights)).bytes;
  for (unsigned code = 0; const auto dtype = dtype_from_code(code); ++code) {
    snapshot.state.add(std::string(name_of(*dtype)),
                       {*dtype, {4}, noise.first(4 * size_of(*dtype))});
  }
  snapshot.state.put("zeros", std::vector<float>(4200000));
  snapshot.state.put_scalar("nan", -NAN);
  return snapshot;
}

void write_samples(const Path& folder) {
  const Scratch data;
  const RunFile run_file =
      RunFile::load(write_data(data.path()), std::vector<std::string>{"model.layers.1.units=4"});
  Trainer trainer(run_file, data.path());
  trainer.initialize();
  const RunInfo info{.client = std::string(kEngineClient),
                     .data_folder = "data",
                     .data_files = fingerprint_files(data.path(), trainer.file_names())};
  Recorder recorder(RunWriter::create(folder / "failed", info, run_file.resolved()), trainer,
                    {.cadence = {.every = 4}});
  REQUIRE(drive(recorder, trainer).failure);

  RunWriter writer = RunWriter::create(folder / "leaning", {.client = "test"}, "");
  JournalPart index{.digests = {{0, writer.add_snapshot(drifting_state(0))}}};
  const SnapshotLayout layout{.previous = 0, .parts = 2};
  const Buffer receipt =
      write_snapshot_part(writer.folder().snapshot_file(1), drifting_state(1), layout, 1);
  index.digests[1] =
      writer.add_snapshot(drifting_state(1), layout, [&] { return std::vector<Buffer>{receipt}; })
          .digest;
  writer.write_journal(index, {});
}

bool is_to_write(const Path& sample) {
  return std::getenv("TRAINBACK_WRITE_FORMAT") != nullptr && !path_exists(sample);
}

TEST_CASE("the runs of format 1 open whole, and replay to the same bits") {
  if (is_to_write(samples_of(1))) write_samples(samples_of(1));
  const Scratch data;
  write_data(data.path());
  const Path failed = samples_of(1) / "failed";
  CHECK(run({"verify", failed}).exit_code == 0);
  const Finished replayed = run({"replay", failed, "--from", "0", "--data", data.path()});
  CHECK(replayed.text("/reproduced") == "identical");
  CHECK(replayed.number("/verified_steps") > 4);
  CHECK(replayed.number("/failure/records/0/index") == 40);

  const RunFolder leaning(samples_of(1) / "leaning");
  CHECK(check_run(leaning.path()).damage.empty());
  const Snapshot read = read_snapshot(leaning.snapshot_file(1));
  CHECK(read.bases == std::vector<int64_t>{0});
  CHECK(digest_of(read.state) == digest_of(drifting_state(1).state));
}

// The same values. All but the NaN are sharded, and the weights have rows that do not divide.
State sharded_state(int64_t step) {
  const Snapshot plain = drifting_state(step);
  State state;
  for (auto [path, entry] : plain.state.entries()) {
    entry.sharded = !entry.shape.empty();
    if (path == "weights") entry.shape = {25, 84};
    state.add(path, std::move(entry));
  }
  return state;
}

TEST_CASE("the slices of format 2 open whole, with their bases and their summed digest") {
  static_assert(kFormatVersion == 2, "a new version needs runs of its own");
  const Path sliced = samples_of(2) / "sliced";
  if (is_to_write(sliced)) {
    RunWriter writer = RunWriter::create(sliced, {.client = "test"}, "");
    JournalPart index;
    index.digests[0] = SlicedState(sharded_state(0), {3, 2}).save(writer, 0).digest;
    index.digests[1] = SlicedState(sharded_state(1), {3, 2}).save(writer, 1, 0).digest;
    writer.write_journal(index, {});
  }
  CHECK(check_run(sliced).damage.empty());
  const Snapshot read = read_snapshot(RunFolder(sliced).snapshot_file(1));
  CHECK(read.bases == std::vector<int64_t>{0});
  CHECK(digest_of(read.state) == read.digest);
  CHECK(digest_of(sharded_state(1)) == read.digest);
}

}  // namespace
}  // namespace trainback::testing
