// Writes one snapshot as many ranks would, and times opening it. Usage: bench_manifest FOLDER RANKS
// The arrays have the number and the rows of an 8B transformer's weights and Adam's two slots. They
// have one column, which changes nothing in the manifest.
#include <fmt/format.h>

#include <cmath>

#include "base/stopwatch.h"
#include "tests/support/slices.h"

namespace trainback {
namespace {

constexpr int kLayers = 32;
constexpr size_t kGeneratorBytes = 5056;

State model_state(int64_t ranks) {
  std::vector<int64_t> rows{128256, 128256, 4096};
  for (int layer = 0; layer < kLayers; ++layer) {
    rows.insert(rows.end(), {4096, 1024, 1024, 4096, 14336, 14336, 4096, 4096, 4096});
  }
  State state;
  for (size_t i = 0; i < rows.size(); ++i) {
    for (const std::string& path : {fmt::format("model/layers.{}.self_attn.q_proj.weight", i),
                                    fmt::format("optimizer/state/{}/exp_avg", i),
                                    fmt::format("optimizer/state/{}/exp_avg_sq", i)}) {
      state.put(path, std::vector<float>(rows[i], 1), {rows[i], 1}).sharded = true;
    }
    state.put_scalar(fmt::format("optimizer/state/{}/step", i), 1.0F);
  }
  for (int64_t rank = 1; rank < ranks; ++rank) {
    state.put(fmt::format("@ranks/{}/@random/torch", rank), std::vector<uint8_t>(kGeneratorBytes));
  }
  return state;
}

template <class Work>
double milliseconds_of(const Work& work) {
  double best = INFINITY;
  for (int round = 0; round < 5; ++round) {
    const Stopwatch clock;
    work();
    best = std::min(best, 1e3 * clock.seconds());
  }
  return best;
}

void measure(const Path& folder, int64_t ranks) {
  RunWriter writer = RunWriter::create(folder, {}, "");
  testing::SlicedState(model_state(ranks), {ranks}).save(writer, 0);
  const Path file = writer.folder().snapshot_file(0);
  const double open = milliseconds_of([&] { read_snapshot_summary(file); });
  const double read = milliseconds_of([&] {
    const State state = remote_entries(file);
    for (const auto& [path, entry] : state.entries()) {
      const int64_t rows = (entry.shape[0] + ranks - 1) / ranks;
      read_block(entry, {{rows, 0}, {rows, 1}});
    }
  });
  fmt::print(R"({{"bytes": {}, "open_ms": {}, "read_ms": {}, "part_bytes": {}}})",
             size_of_file(file).value_or(0), open, read,
             size_of_file(parts_of_snapshot(file).front()).value_or(0));
}

}  // namespace
}  // namespace trainback

int main(int count, char** words) {
  if (count != 3) return 2;
  trainback::measure(words[1], std::stoll(words[2]));
}
