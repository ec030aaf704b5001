// Replays a bundle after altering it. Checksums would stop almost any altered file at the door, and
// a stranger can compute them, so the input says how to alter the entries of a sound one.
#include <cstdlib>

#include "base/temporary_folder.h"
#include "debug/bundle.h"
#include "debug/report/curves.h"
#include "debug/train.h"

namespace trainback {
namespace {

constexpr std::string_view kRunFile = R"(epochs = 2
[data]
format = "csv"
files = "data.csv"
pipeline = [{ op = "shuffle", buffer = 3 }, { op = "batch", size = 2 }]
[model]
input = "x"
target = "y"
loss = "cross_entropy"
layers = [{ type = "dense", units = 2 }]
[optimizer]
type = "adam"
)";

const debug::RunnerOptions kRunner{.engine = {.threads = 1}};

struct Sound {
  TemporaryFolder folder{"trainback-fuzz"};
  Path file = folder.path() / "failure.tbk";
  Snapshot whole;

  Sound() {
    write_file(folder.path() / "data.csv", bytes_of("x,y\n1,0\n2,1\n3,0\n4,1\n5,1\n6,7\n7,0\n"));
    const Path run_file = folder.path() / "fuzz.toml";
    const Path run = folder.path() / "run";
    write_file(run_file, bytes_of(kRunFile));
    debug::train({.run_file = run_file, .out = run, .runner = kRunner});
    debug::bundle({.path = run, .out = file, .from = 0, .runner = kRunner});
    whole = read_snapshot(file);
  }
};

// Each edit is an entry's number, what to do to it, a place in it, and a byte.
Snapshot altered(Snapshot whole, Bytes edits) {
  std::vector<std::pair<std::string, Entry>> entries(whole.state.entries().begin(),
                                                     whole.state.entries().end());
  for (; edits.size() >= 5; edits = edits.subspan(5)) {
    auto& [path, entry] = entries[load<uint8_t>(edits.data()) % entries.size()];
    const size_t place = load<uint16_t>(&edits[2]);
    const auto bytes = std::make_shared<Buffer>(entry.bytes.begin(), entry.bytes.end());
    const int action = load<uint8_t>(&edits[1]) % 16;
    if (action == 0) {
      path[place % path.size()] = static_cast<char>(edits[4]);
    } else if (action == 1) {
      bytes->resize(place % 64 * size_of(entry.dtype));
      entry.shape = {static_cast<int64_t>(place % 64)};
    } else if (!bytes->empty()) {
      (*bytes)[place % bytes->size()] = edits[4];
    }
    entry.bytes = *bytes;
    entry.owner = bytes;
  }
  whole.state = {};
  for (auto& [path, entry] : entries) whole.state.add(path, std::move(entry));
  return whole;
}

void open_and_replay(const Path& file) {
  const Recording run = Recording::open(file);
  std::ignore = debug::curves_as_csv(debug::journal_curves(run, {}));
  // Not through a Runner, which would leave a crash to a child process.
  ReplayOutput output;
  debug::RecordedEngine(run, kRunner)
      .replay(keeping_in(output, {.probes = {.watch = {"*"}, .keep_batches = true}}));
}

}  // namespace
}  // namespace trainback

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  using namespace trainback;
  static const Sound sound;
  const Bytes input = std::as_bytes(std::span(data, size));
  if (text_of(input).starts_with("TRBK")) {
    write_file(sound.file, input);
  } else {
    write_snapshot(sound.file, altered(sound.whole, input));
  }
  open_and_replay(sound.file);
  return 0;
} catch (const trainback::Error&) {
  return 0;
}
