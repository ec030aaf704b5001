// Measures the store through the recorder, and prints one JSON object. bench/store.py runs it.
//
//   bench_store state RUN.toml FOLDER    stall, time to disk, time to load and size of its state
//   bench_store overhead RUN.toml DATA FOLDER    what recording adds to its step
//   bench_store huge FOLDER              a 4 GB state with one tensor above 2 GB
#include <fmt/core.h>

#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "engine/rng/stream.h"
#include "engine/train/trainer.h"
#include "replay/record/recorder.h"
#include "snapshot/state/digest.h"

namespace trainback {
namespace {

using Json = nlohmann::json;
constexpr int kRounds = 4;
constexpr int kStepsBetween = 20;

// Holds a state as a framework does, which can only lend it until its next step.
struct Foreign : Client {
  State state;

  State capture() override {
    State lent;
    for (const auto& [path, entry] : state.entries())
      lent.add(path, {entry.dtype, entry.shape, entry.bytes});
    return lent;
  }
  void restore(const State& /*state*/) override {}
};

void keep_least(Json& figures, const char* name, double value) {
  if (!figures.contains(name) || value < figures[name]) figures[name] = value;
}

// Times the snapshot that `report` makes due.
void time_snapshot(Recorder& recorder, const StepReport& report, Json& figures) {
  const Stopwatch saving;
  recorder.report(report);
  keep_least(figures, "stall_s", saving.seconds());
  recorder.save_now();
  keep_least(figures, "durable_s", saving.seconds());
  const Stopwatch loading;
  const Snapshot loaded = read_snapshot(recorder.folder().snapshot_file(recorder.step()));
  keep_least(figures, "load_s", loading.seconds());
  keep_least(figures, "size",
             static_cast<double>(recorder.folder().snapshots().back().bytes) /
                 static_cast<double>(loaded.state.size_bytes()));
}

// Each snapshot stands alone: the one before it is taken away.
Json time_alone(Client& client, const Path& folder) {
  Json figures;
  Recorder recorder(RunWriter::create(folder, {}, ""), client, {.cadence = {.every = 1}});
  recorder.save_now();
  for (int round = 0; round < kRounds; ++round) {
    remove_file(recorder.folder().snapshot_file(recorder.step()));
    time_snapshot(recorder, {}, figures);
  }
  return figures;
}

Json time_state(const Path& run_file, const Path& folder) {
  Trainer trainer(RunFile::load(run_file, {}), run_file.parent_path());
  trainer.initialize();
  for (int step = 0; step < 2 * kStepsBetween; ++step) trainer.step();
  Json figures{{"engine", time_alone(trainer, folder / "alone")}};
  {
    Foreign foreign;
    foreign.state = trainer.capture();
    figures["foreign"] = time_alone(foreign, folder / "foreign");
    figures["state_bytes"] = foreign.state.size_bytes();
  }
  Recorder recorder(RunWriter::create(folder / "differences", {}, ""), trainer,
                    {.cadence = {.every = kStepsBetween}});
  for (int round = 0; round < kRounds; ++round) {
    recorder.save_now();
    for (int step = 1; step < kStepsBetween; ++step) recorder.report(trainer.step());
    time_snapshot(recorder, trainer.step(), figures["differences"]);
  }
  return figures;
}

double cpu_seconds_of(const std::vector<std::string>& threads) {
  double total = 0;
  for (const std::string& thread : threads) {
    double nanoseconds = 0;
    std::ifstream("/proc/self/task/" + thread + "/schedstat") >> nanoseconds;
    total += nanoseconds / 1e9;
  }
  return total;
}

// A clock cannot resolve 1% on a shared machine, so each cost is counted where it arises, as a
// share of the time that the steps take. Work on other threads is spread over the cores.
Json time_overhead(const Path& run_file, const Path& data, const Path& folder) {
  constexpr double kSeconds = 20;
  constexpr int kHashings = 200;
  Trainer trainer(
      RunFile::load(run_file, std::vector<std::string>{"steps=1000000", "epochs=1000000"}), data);
  trainer.initialize();
  const int cores = trainer.compute().pool().threads();
  const std::vector<std::string> training = list_folder("/proc/self/task");
  const auto writer_seconds = [&] {
    return static_cast<double>(std::clock()) / CLOCKS_PER_SEC - cpu_seconds_of(training);
  };
  Recorder recorder(RunWriter::create(folder, {}, ""), trainer, {});
  recorder.save_now();
  const double writer_before = writer_seconds();
  const Stopwatch whole;
  double stepping = 0;
  while (stepping < kSeconds) {
    recorder.begin_step({}, {});
    const Stopwatch step;
    StepReport report = trainer.step();
    stepping += step.seconds();
    recorder.report(std::move(report));
  }
  Json figures{{"recorder", whole.seconds() / stepping - 1},
               {"writer", (writer_seconds() - writer_before) / cores / stepping},
               {"snapshots", recorder.folder().snapshots().size() - 1}};

  // The journal's hashes of the new weights, which a step makes while they are in the cache.
  const Buffer piece(16384);
  const size_t pieces = trainer.model().graph().weights().size_bytes() / piece.size();
  const Stopwatch hashing;
  for (size_t i = 0; i < kHashings * pieces; ++i) hash64(piece);
  figures["hashes"] =
      hashing.seconds() / kHashings / cores * static_cast<double>(recorder.step()) / stepping;
  return figures;
}

Json time_huge(const Path& folder) {
  Snapshot snapshot;
  Stream random(1, "huge");
  for (const auto& [name, count] : {std::pair("large", 700'000'000), {"rest", 380'000'000}}) {
    std::vector<float> values(count);
    for (float& value : values) value = random.uniform();
    snapshot.state.put(name, std::move(values));
  }
  make_folders(folder);
  Json figures{{"state_bytes", snapshot.state.size_bytes()}};
  const Stopwatch saving;
  write_snapshot(folder / "huge.tbs", snapshot);
  figures["durable_s"] = saving.seconds();
  const Stopwatch loading;
  const Snapshot loaded = read_snapshot(folder / "huge.tbs");
  figures["load_s"] = loading.seconds();
  figures["equal"] = std::ranges::all_of(snapshot.state.entries(), [&](const auto& item) {
    return text_of(item.second.bytes) == text_of(loaded.state.at(item.first).bytes);
  });
  return figures;
}

}  // namespace
}  // namespace trainback

int main(int count, char** words) try {
  const std::vector<std::string> call(words + 1, words + count);
  if (call.size() == 3 && call[0] == "state") {
    fmt::print("{}\n", trainback::time_state(call[1], call[2]).dump());
  } else if (call.size() == 4 && call[0] == "overhead") {
    fmt::print("{}\n", trainback::time_overhead(call[1], call[2], call[3]).dump());
  } else if (call.size() == 2 && call[0] == "huge") {
    fmt::print("{}\n", trainback::time_huge(call[1]).dump());
  } else {
    throw trainback::Error(
        "usage: bench_store state RUN.toml FOLDER | overhead RUN.toml DATA FOLDER | huge FOLDER");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
