// Measures a run file's pipeline alone, and prints JSON. pipeline.py sets it beside tf.data.
//
//   bench_pipeline RUN.toml INDEX_FOLDER
#include <cstdio>
#include <fstream>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/config/run_file.h"
#include "engine/data/pipeline.h"

namespace trainback {
namespace {

constexpr int kThreads = 2;
constexpr int64_t kEarlyBatch = 20;

struct Bench {
  Compute compute{{kThreads}};
  Pipeline pipeline;

  Bench(const Path& run_file, const Settings& data, const Path& index)
      : pipeline(data, data, run_file.parent_path(), 1234, Purpose::kTraining, compute) {
    pipeline.use_index(index, true);
    pipeline.start(pipeline.probe(std::vector<std::string>{"image", "label"}));
  }
};

struct Cursor {
  State state;
  BatchHash next_batch;
};

Cursor save(Pipeline& pipeline) {
  Cursor cursor{.next_batch = pipeline.load().data_hash};
  pipeline.save(cursor.state);
  return cursor;
}

// getrusage would count what the parent held when it started this.
int64_t peak_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

void measure(const Path& path, const Path& index) {
  const RunFile run_file = RunFile::load(path);
  const Settings data = run_file.settings().table("data");
  const Stopwatch epoch;
  Bench bench(path, data, index);
  const double start_seconds = epoch.seconds();
  int64_t records = 0;
  int64_t batches = 0;
  for (; bench.pipeline.epoch() == 0; bench.pipeline.advance(), ++batches)
    records += bench.pipeline.load().rows();
  const double epoch_seconds = epoch.seconds();
  fmt::print(R"({{"records": {}, "epoch_seconds": {}, "start_seconds": {}, "peak_mb": {})", records,
             epoch_seconds, start_seconds, peak_megabytes());

  // From building a fresh pipeline to holding its first batch. Late is with the buffer still full.
  for (const auto& [name, batch] : {std::pair{"early", kEarlyBatch}, {"late", batches * 4 / 5}}) {
    while (bench.pipeline.batch_in_epoch() < batch) bench.pipeline.advance();
    const Cursor cursor = save(bench.pipeline);
    const Stopwatch restoring;
    Bench fresh(path, data, index);
    fresh.pipeline.restore(cursor.state);
    if (fresh.pipeline.load().data_hash != cursor.next_batch) throw Error("the batch differs");
    fmt::print(R"(, "restore_{0}_seconds": {1}, "{0}_step": {2})", name, restoring.seconds(),
               batch);
  }
  fmt::print("}}\n");
}

}  // namespace
}  // namespace trainback

int main(int count, char** words) try {
  if (count != 3) throw trainback::Error("usage: bench_pipeline RUN.toml INDEX_FOLDER");
  trainback::measure(words[1], words[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
